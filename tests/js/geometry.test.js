import assert from "node:assert/strict";
import { test } from "node:test";
import { computeIou, moveEdges } from "../../static/js/common/geometry.js";

const IMAGE_SIZE = { width: 100, height: 80 };

test("IoU is the intersection divided by the union", () => {
  assert.equal(computeIou([0, 0, 20, 10], [10, 0, 40, 10]), 0.25);
  assert.equal(computeIou([0, 0, 10, 10], [20, 20, 30, 30]), 0);
});

test("a moved box stops at the image border and keeps its size", () => {
  assert.deepEqual(moveEdges([10, 10, 40, 30], [1, 1, 1, 1], [500, -500], IMAGE_SIZE), [70, 0, 100, 20]);
});

test("a dragged edge is clipped to the image, and may cross the opposite edge", () => {
  assert.deepEqual(moveEdges([10, 10, 40, 30], [0, 0, 1, 1], [-35, 500], IMAGE_SIZE), [5, 10, 10, 80]);
});
