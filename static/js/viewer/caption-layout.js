// Chooses where captions go. Rectangles are [x, y, width, height] in canvas pixels.

// A caption may cover at most this fraction of another object's box.
const MAX_COVERED_FRACTION = 0.25;

function computeOverlapArea(a, b) {
  const width = Math.min(a[0] + a[2], b[0] + b[2]) - Math.max(a[0], b[0]);
  const height = Math.min(a[1] + a[3], b[1] + b[3]) - Math.max(a[1], b[1]);
  return width > 0 && height > 0 ? width * height : 0;
}

/** Returns the rectangles above and below `boxRect` for a caption of `[width, height]`, moved inside the canvas. */
export function listCaptionRects([x, y, , boxHeight], [width, height], view) {
  const left = Math.max(0, Math.min(x - view.strokeScale, view.width - width));
  return [Math.max(y - height, 0), Math.min(y + boxHeight, view.height - height)].map((top) => [
    left,
    top,
    width,
    height,
  ]);
}

/** Returns the first of `candidates` that overlaps none of `captionRects` and hides none of `boxRects`, if any. */
export function findFreeRect(candidates, captionRects, boxRects) {
  return candidates.find(
    (rect) =>
      !captionRects.some((other) => computeOverlapArea(rect, other) > 0) &&
      !boxRects.some((box) => computeOverlapArea(rect, box) > MAX_COVERED_FRACTION * box[2] * box[3]),
  );
}
