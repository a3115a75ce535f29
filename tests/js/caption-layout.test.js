import assert from "node:assert/strict";
import { test } from "node:test";
import { findFreeRect, listCaptionRects } from "../../static/js/viewer/caption-layout.js";

const VIEW = { width: 400, height: 300, strokeScale: 1 };
const BOX = [101, 100, 20, 20];
const [ABOVE, BELOW] = listCaptionRects(BOX, [60, 17], VIEW);

test("a caption goes above its box, even over a large object", () => {
  assert.deepEqual(findFreeRect([ABOVE, BELOW], [], [BOX, [0, 0, 400, 300]]), [100, 83, 60, 17]);
});

test("a caption moves below its box to keep a small object visible", () => {
  assert.deepEqual(findFreeRect([ABOVE, BELOW], [], [BOX, [130, 85, 10, 10]]), [100, 120, 60, 17]);
});

test("a caption is omitted if it would hide an object or another caption in both positions", () => {
  assert.equal(findFreeRect([ABOVE, BELOW], [[150, 130, 60, 17]], [BOX, [130, 85, 10, 10]]), undefined);
});

test("a caption at the canvas's corner does not hide its own small box", () => {
  const box = [390, 0, 10, 10];
  assert.deepEqual(findFreeRect(listCaptionRects(box, [60, 17], VIEW), [], [box]), [340, 10, 60, 17]);
});
