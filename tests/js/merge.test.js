import assert from "node:assert/strict";
import { test } from "node:test";
import { areLabelsEqual, mergeLabels } from "../../static/js/editor/merge.js";
import { BIRD, CAT, createBox, createLabels, DOG, FOX } from "./builders.js";

const mergeBoxes = (base, local, remote) =>
  mergeLabels(createLabels(base), createLabels(local), createLabels(remote)).boxes;

const NUDGED_CAT = createBox("cat", 12, 10, 42, 40);
const RESIZED_CAT = createBox("cat", 10, 10, 45, 48);
const RELOCATED_CAT = createBox("cat", 60, 45, 90, 75);
const LYNX = { ...CAT, label: "lynx" };

const CASES = [
  // [description, base, local, remote, expected]
  ["additions on both sides are kept", [CAT], [CAT, BIRD], [CAT, FOX], [CAT, FOX, BIRD]],
  ["deletions on both sides are applied", [CAT, DOG, FOX], [DOG, FOX], [CAT, FOX], [FOX]],
  ["a box that both sides deleted stays deleted", [CAT, DOG], [DOG], [DOG], [DOG]],
  ["a local edit is applied", [CAT, DOG], [NUDGED_CAT, DOG], [CAT, DOG, FOX], [NUDGED_CAT, DOG, FOX]],
  ["a remote edit is applied", [CAT], [CAT, BIRD], [RESIZED_CAT], [RESIZED_CAT, BIRD]],
  ["a box that both sides moved is not doubled", [CAT], [NUDGED_CAT], [RESIZED_CAT], [NUDGED_CAT]],
  ["a box moved off its old position is not doubled", [CAT], [RELOCATED_CAT], [RESIZED_CAT], [RELOCATED_CAT]],
  ["a local move combines with a remote class change", [CAT], [NUDGED_CAT], [LYNX], [{ ...NUDGED_CAT, label: "lynx" }]],
  [
    "a local flag combines with a remote resize",
    [CAT],
    [{ ...CAT, difficult: true }],
    [RESIZED_CAT],
    [{ ...RESIZED_CAT, difficult: true }],
  ],
  ["a local edit wins over a remote deletion", [CAT], [NUDGED_CAT], [], [NUDGED_CAT]],
  ["a remote edit wins over a local deletion", [CAT], [], [RESIZED_CAT], [RESIZED_CAT]],
  ["an object that both sides added has one box", [], [NUDGED_CAT], [CAT], [CAT]],
  ["overlapping additions of different classes are both kept", [], [LYNX], [CAT], [CAT, LYNX]],
  ["deleting one of two equal boxes keeps the other", [CAT, { ...CAT }], [CAT], [CAT, { ...CAT }, FOX], [CAT, FOX]],
  ["an unrelated box that replaces a deleted one is an addition", [CAT], [BIRD], [RESIZED_CAT], [RESIZED_CAT, BIRD]],
];
for (const [description, base, local, remote, expected] of CASES) {
  test(description, () => assert.deepEqual(mergeBoxes(base, local, remote), expected));
}

test("merging with an unchanged side gives the boxes of the other side", () => {
  const sortBoxes = (boxes) => boxes.toSorted((a, b) => JSON.stringify(a).localeCompare(JSON.stringify(b)));
  for (const [description, base, local] of CASES) {
    assert.deepEqual(sortBoxes(mergeBoxes(base, local, base)), sortBoxes(local), description);
    assert.deepEqual(sortBoxes(mergeBoxes(base, base, local)), sortBoxes(local), description);
  }
});

test("each image flag comes from the side that changed it", () => {
  const base = createLabels([], { labelled: false });
  const confirmed = { ...base, labelled: true };
  const excluded = { ...base, excluded: true };
  const expected = createLabels([], { excluded: true });
  assert.deepEqual(mergeLabels(base, confirmed, excluded), expected);
  assert.deepEqual(mergeLabels(base, excluded, confirmed), expected);
  assert.equal(mergeLabels(confirmed, base, { ...confirmed, boxes: [CAT] }).labelled, false);
});

test("an absent box flag equals false", () => {
  assert.ok(areLabelsEqual(createLabels([CAT]), createLabels([{ ...CAT, difficult: false, crowd: false }])));
  assert.ok(!areLabelsEqual(createLabels([CAT]), createLabels([{ ...CAT, crowd: true }])));
});
