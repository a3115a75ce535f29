import assert from "node:assert/strict";
import { test } from "node:test";
import { getClassColor, getPaletteColor } from "../../static/js/common/palette.js";

const parseColor = (color) => [1, 3, 5].map((offset) => parseInt(color.slice(offset, offset + 2), 16));

test("no class has a colour near that of a predictor", () => {
  const names = Array.from({ length: 80 }, (_, index) => `class ${index}`);
  for (let predictor = 0; predictor < 12; predictor++) {
    const predictorColor = parseColor(getPaletteColor(predictor));
    for (const name of names) {
      const differences = parseColor(getClassColor(name, names)).map((value, index) => value - predictorColor[index]);
      assert.ok(Math.hypot(...differences) > 25, `${name} and P${predictor}`);
    }
  }
});
