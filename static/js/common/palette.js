// The categorical colour palettes. Classes have their own, so that a colour never denotes both a class and a predictor.

// Mid-tones have enough contrast for chart lines in both themes, and on images.
const SERIES_PALETTE = {
  colors: "#4c78f5 #f5821f #16a974 #e8476a #9a62e8 #14aecb #d4a60c #e060c0 #7fae22 #b0714a #6f86a8 #0f8f8f".split(" "),
  saturation: 0.62,
  lightnesses: [0.46, 0.62, 0.54],
};
// Light tones, for boxes and their swatches. detector/inference/drawing.py computes the same colours.
const CLASS_PALETTE = {
  colors: "#ffe94d #5cf2e6 #ffa3d1 #b8f55a #c9b3ff #ffc08a #8fd0ff #8cf5b4 #f59cff #ff9d94 #e8e0b0 #c3cedd".split(" "),
  saturation: 0.9,
  lightnesses: [0.77, 0.87, 0.82],
};
const GOLDEN_ANGLE_DEGREES = 137.508;

/** Returns a palette's colour as #rrggbb. Beyond its listed colours, hues follow the golden angle. */
function computeColor({ colors, saturation, lightnesses }, index) {
  if (index < colors.length) return colors[index];
  const hue = (index * GOLDEN_ANGLE_DEGREES) % 360;
  const lightness = lightnesses[index % lightnesses.length];
  const halfChroma = saturation * Math.min(lightness, 1 - lightness);
  const formatChannel = (offset) => {
    const sector = (offset + hue / 30) % 12;
    const value = lightness - halfChroma * Math.max(-1, Math.min(sector - 3, 9 - sector, 1));
    const byte = Math.round(255 * value);
    return byte.toString(16).padStart(2, "0");
  };
  return `#${formatChannel(0)}${formatChannel(8)}${formatChannel(4)}`;
}

/** Returns the colour of the predictor, run or chart line with this index. */
export const getPaletteColor = (index) => computeColor(SERIES_PALETTE, index);

/** Returns the colour of a class's boxes. A name that is not in `classNames` is hashed to an index. */
export function getClassColor(name, classNames = []) {
  const index = classNames.indexOf(name);
  if (index >= 0) return computeColor(CLASS_PALETTE, index);
  const hash = [...String(name)].reduce((sum, character) => (sum * 31 + character.codePointAt(0)) % 9973, 7);
  return computeColor(CLASS_PALETTE, hash);
}
