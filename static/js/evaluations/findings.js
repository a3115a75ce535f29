// Converts a scene of the error browser to viewer items. The server has already matched it at every IoU threshold.

/**
 * Returns one {kind, detection, truth, ownsTruth, iou} for each detection that reaches `score`, and one for each
 * ground-truth box that no detection owns. It must agree with MatchResult.list_outcomes in error_analysis.py.
 */
function listFindings(scene, { score, iou }) {
  const iouIndex = scene.ious.indexOf(iou);
  const unownedTruths = new Set(scene.truth);
  const findings = [];
  for (const detection of scene.detections) {
    if (detection.score < score) continue;
    const truth = scene.truth[detection.target[iouIndex]];
    const kind = scene.verdicts[detection.verdict[iouIndex]];
    const isTruthDetected = (truth?.found_at[iouIndex] ?? -1) >= score;
    const ownsTruth = kind === "correct" || (kind === "wrong_class" && !isTruthDetected && unownedTruths.has(truth));
    if (ownsTruth) unownedTruths.delete(truth);
    findings.push({ kind, detection, truth, ownsTruth, iou: detection.iou[iouIndex] });
  }
  for (const truth of unownedTruths) {
    findings.push({ kind: truth.flag === "normal" ? "missed" : "ignored", truth, ownsTruth: true });
  }
  return findings;
}

function createDetectionItem({ kind, detection: { box, label, score, predictor }, truth, iou }, errorTitles) {
  const verdict = { correct: "tp", ignored: "ignored" }[kind] ?? "fp";
  let text = `${{ tp: "TP", ignored: "Ignored", fp: "FP" }[verdict]} ${label} ${score.toFixed(2)}`;
  if (kind === "wrong_class") text += `, labelled ${truth.label}`;
  else if (verdict === "fp") text += `, ${errorTitles[kind].toLowerCase()}`;
  const detail = [iou && `IoU ${iou.toFixed(2)}`, predictor >= 0 && `P${predictor}`].filter(Boolean).join(", ");
  return { box, label, score, predictor, kind, verdict, text, detail };
}

function createTruthItem({ kind, ownsTruth, truth: { box, label, flag } }) {
  const item = { box, label, dashed: true };
  if (flag !== "normal")
    return { ...item, verdict: "ignored", text: `${label}, ${flag}`, weight: 1, hideCaption: true };
  if (kind === "missed" || (kind === "wrong_class" && ownsTruth))
    return { ...item, kind, verdict: "fn", text: `FN ${label}` };
  return { ...item, verdict: "tp", text: label, weight: 1, inert: true, hideCaption: true };
}

/** Returns the items of one finding: its detection, its ground-truth box, both or neither. */
function createFindingItems(finding, { label, error, actual, detected, predictor, captions }, errorTitles) {
  const { kind, detection, truth, ownsTruth } = finding;
  const actualClass = ownsTruth || kind === "wrong_class" ? truth.label : null;
  const detectedClass = detection?.label ?? null;
  if (label && label !== actualClass && label !== detectedClass) return [];
  if (predictor !== null && detection?.predictor !== predictor) return [];

  // A confusion-matrix cell hides all other findings. An error filter only de-emphasizes them.
  const hasCellFilter = Boolean(actual || detected);
  const matchesCell = kind !== "ignored" && actualClass === actual && detectedClass === detected;
  const matchesError = !error || kind === error;
  if (hasCellFilter && !(matchesCell && matchesError)) return [];
  const isMarked = hasCellFilter || kind === error;

  const items = [];
  if (detection) items.push(createDetectionItem(finding, errorTitles));
  if (truth && (ownsTruth || hasCellFilter)) items.push(createTruthItem(finding));
  const [primary, secondary] = items;
  if (isMarked) {
    Object.assign(primary, { marked: true, weight: 3 });
    if (secondary) secondary.inert = true;
  } else if (error) {
    for (const item of items) Object.assign(item, { weight: 1, hideCaption: true });
  } else if (kind === "correct" && !captions) {
    primary.hideCaption = true;
  }
  // A ground-truth box that the detection overlaps but does not own is shown for context.
  if (secondary && !ownsTruth) Object.assign(secondary, { verdict: "ignored", hideCaption: false });
  return items;
}

const VERDICT_ORDER = ["fp", "fn", "tp", "ignored"];

/** Returns the viewer items of `scene` that pass `filters`, with the marked ones first and then by verdict. */
export function createSceneItems(scene, filters, errorTitles) {
  const getRank = ({ marked, verdict }) => (marked ? -1 : VERDICT_ORDER.indexOf(verdict));
  return listFindings(scene, filters)
    .flatMap((finding) => createFindingItems(finding, filters, errorTitles))
    .sort((a, b) => getRank(a) - getRank(b));
}

/** Returns the items that get a chip, in groups. Ground-truth boxes with equal text share one; detections do not. */
export function groupSelectableItems(items) {
  const getKey = (item) => (item.dashed ? `${Boolean(item.marked)} ${item.text}` : item);
  return [
    ...Map.groupBy(
      items.filter((item) => !item.inert),
      getKey,
    ).values(),
  ];
}
