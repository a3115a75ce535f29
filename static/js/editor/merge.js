// Three-way merge of one image's labels.
// Labels are {labelled, excluded, boxes}, and each box is {label, box: [x1, y1, x2, y2], difficult, crowd}.
import { computeIou } from "../common/geometry.js";

const SAME_OBJECT_IOU = 0.5;
const SIZE_TOLERANCE_PX = 0.02; // Coordinates are rounded to 0.01 px.

const serializeFlags = ({ difficult = false, crowd = false }) => `${difficult},${crowd}`;
const serializeBox = (item) => JSON.stringify([item.label, item.box, serializeFlags(item)]);
const serializeLabels = ({ labelled, excluded, boxes }) =>
  JSON.stringify([labelled, excluded, boxes.map(serializeBox)]);

export const areLabelsEqual = (a, b) => serializeLabels(a) === serializeLabels(b);

function haveSameSize(a, b) {
  return [0, 1].every((axis) => Math.abs(a[axis + 2] - a[axis] - (b[axis + 2] - b[axis])) <= SIZE_TOLERANCE_PX);
}

/** Scores how likely `b` is an edited version of `a`. 0 means that they are different objects. */
function scoreEdit(a, b) {
  const iou = computeIou(a.box, b.box);
  if (a.label !== b.label) return iou >= SAME_OBJECT_IOU ? iou : 0;
  // A moved box keeps its size, even if it no longer overlaps its old position.
  return iou + (haveSameSize(a.box, b.box) ? SAME_OBJECT_IOU : 0);
}

/** Scores how likely two independently added boxes are the same object. 0 means that they are not. */
function scoreDuplicate(a, b) {
  const iou = computeIou(a.box, b.box);
  return a.label === b.label && iou >= SAME_OBJECT_IOU ? iou : 0;
}

/** Returns a one-to-one Map from `sources` to `targets`: equal boxes first, then greedily by `scorePair`. */
function matchBoxes(sources, targets, scorePair) {
  const matches = new Map();
  const unmatchedByKey = Map.groupBy(targets, serializeBox);
  for (const source of sources) {
    const target = unmatchedByKey.get(serializeBox(source))?.shift();
    if (target) matches.set(source, target);
  }
  const unmatchedTargets = new Set([...unmatchedByKey.values()].flat());
  const pairs = sources
    .filter((source) => !matches.has(source))
    .flatMap((source) => [...unmatchedTargets].map((target) => ({ source, target, score: scorePair(source, target) })))
    .filter(({ score }) => score > 0)
    .sort((a, b) => b.score - a.score);
  for (const { source, target } of pairs) {
    if (!matches.has(source) && unmatchedTargets.delete(target)) matches.set(source, target);
  }
  return matches;
}

/** Merges class, geometry and flags separately. Where both sides changed the same one, `local` wins. */
function mergeBox(base, local, remote) {
  const selectSide = (getValue) => (getValue(local) === getValue(base) ? remote : local);
  return {
    ...selectSide(serializeFlags),
    label: selectSide(({ label }) => label).label,
    box: selectSide(({ box }) => box.join()).box,
  };
}

function mergeBoxes(base, local, remote) {
  const localByBase = matchBoxes(base, local, scoreEdit);
  const remoteByBase = matchBoxes(base, remote, scoreEdit);
  const merged = [];
  for (const baseBox of base) {
    const localBox = localByBase.get(baseBox);
    const remoteBox = remoteByBase.get(baseBox);
    const survivor = localBox ?? remoteBox;
    if (localBox && remoteBox) merged.push(mergeBox(baseBox, localBox, remoteBox));
    // An edit wins over a deletion on the other side, so that no work is lost.
    else if (survivor && serializeBox(survivor) !== serializeBox(baseBox)) merged.push(survivor);
  }
  const localAdditions = [...new Set(local).difference(new Set(localByBase.values()))];
  const remoteAdditions = [...new Set(remote).difference(new Set(remoteByBase.values()))];
  const duplicates = matchBoxes(localAdditions, remoteAdditions, scoreDuplicate);
  return [...merged, ...remoteAdditions, ...localAdditions.filter((item) => !duplicates.has(item))];
}

/** Applies the changes between `base` and `local` to `remote`. */
export function mergeLabels(base, local, remote) {
  const mergeFlag = (name) => (local[name] === base[name] ? remote[name] : local[name]);
  return {
    labelled: mergeFlag("labelled"),
    excluded: mergeFlag("excluded"),
    boxes: mergeBoxes(base.boxes, local.boxes, remote.boxes),
  };
}

/** Returns a Map from each class of `base` that is not in `classNames` to the class that its boxes have in `remote`. */
export function findRenamedClasses(base, remote, classNames) {
  const renames = new Map();
  for (const [baseBox, remoteBox] of matchBoxes(base.boxes, remote.boxes, scoreEdit)) {
    if (!classNames.includes(baseBox.label)) renames.set(baseBox.label, remoteBox.label);
  }
  return renames;
}

/** Returns `labels` with the classes replaced according to the Map `renames`. */
export function renameClasses(labels, renames) {
  const renameBox = (item) => (renames.has(item.label) ? { ...item, label: renames.get(item.label) } : item);
  return { ...labels, boxes: labels.boxes.map(renameBox) };
}
