import assert from "node:assert/strict";
import { test } from "node:test";
import { filterResult } from "../../static/js/detect/results.js";
import { ViewSettings } from "../../static/js/viewer/settings.js";

const DETECTIONS = [
  { label: "cat", score: 0.9 },
  { label: "dog", score: 0.4 },
  { label: "cat", score: 0.03 },
];
const RESULT = { image: "a.jpg", detections: DETECTIONS, limit_reached: true, limit_score: 0.03 };

test("a result filtered above the limit's score does not report the limit", () => {
  const settings = new ViewSettings({ minScore: 0.04, hiddenClasses: ["dog"] });
  assert.deepEqual(filterResult(RESULT, settings), { image: "a.jpg", detections: [DETECTIONS[0]] });
});

test("a result filtered at the limit's score reports the limit", () => {
  assert.deepEqual(filterResult(RESULT, new ViewSettings({ minScore: 0.03 })), RESULT);
});

test("per-class thresholds apply until the common threshold is updated", () => {
  const settings = new ViewSettings({ minScore: 0.3, classMinScores: new Map([["dog", 0.5]]) });
  assert.deepEqual(filterResult(RESULT, settings).detections, [DETECTIONS[0]]);
  settings.update({ minScore: 0.3 });
  assert.deepEqual(filterResult(RESULT, settings).detections, DETECTIONS.slice(0, 2));
});
