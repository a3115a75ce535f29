// Box arithmetic. A box is [x1, y1, x2, y2] in image pixels.

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export const computeArea = ([x1, y1, x2, y2]) => Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);

export function computeIou(a, b) {
  const overlap = computeArea([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return overlap / (computeArea(a) + computeArea(b) - overlap);
}

/** Returns whether both sides are at least 1 px long. */
export const hasArea = ([x1, y1, x2, y2]) => x2 - x1 >= 1 && y2 - y1 >= 1;

/** Clips a box to the image, rounds it to 0.01 px and sorts its corners. */
export function clipBox(box, { width, height }) {
  const [x1, y1, x2, y2] = box.map((edge, index) => Math.round(clamp(edge, 0, index % 2 ? height : width) * 100) / 100);
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}

/**
 * Moves the edges whose entry in `edgeMask` is 1 by `offset` ([dx, dy]), and clips the result to the image.
 * If all four edges move, the box keeps its size and stops at the image border.
 */
export function moveEdges(box, edgeMask, offset, imageSize) {
  const limits = [imageSize.width, imageSize.height];
  const allowedOffset = edgeMask.every(Boolean)
    ? offset.map((distance, axis) => clamp(distance, -box[axis], limits[axis] - box[axis + 2]))
    : offset;
  const moved = box.map((edge, index) => edge + edgeMask[index] * allowedOffset[index % 2]);
  return clipBox(moved, imageSize);
}
