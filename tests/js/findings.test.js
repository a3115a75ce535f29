import assert from "node:assert/strict";
import { test } from "node:test";
import { groupSelectableItems } from "../../static/js/evaluations/findings.js";

test("missed objects of one class share a chip, and each detection has its own", () => {
  const detection = { text: "FP fish 0.50, background" };
  const missed = { text: "FN fish", dashed: true };
  const items = [detection, { ...detection }, missed, { ...missed }, { ...missed, text: "FN crab" }, { inert: true }];
  assert.deepEqual(
    groupSelectableItems(items).map((group) => group.length),
    [1, 1, 2, 1],
  );
});
