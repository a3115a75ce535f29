// Draws one recorded step of label assignment as a self-contained SVG, with one panel for each probe box.
import { getCssValue } from "../common/dom.js";
import { getPaletteColor } from "../common/palette.js";
import { formatPredictorName, getHighlightedPredictor, isDimmed } from "../common/predictors.js";
import { createSvgElement, formatPoint } from "./svg.js";

const MIN_PANEL_WIDTH = 270;
const PANEL_GAP = 28;
const ROW_GAP = 8;
const HEADING_HEIGHT = 16;
const IMAGE_ASPECT_RATIO = 1.6;
const BAR_HEIGHT = 36;
const BAR_ROW_HEIGHT = 68;
const DRAW_ROW_HEIGHT = 62;
const HISTORY_HEIGHT = 72;
const HISTORY_ROW_HEIGHT = HISTORY_HEIGHT + 42;
const MIN_LABELLED_COLUMN_WIDTH = 24;
const TICK_SPACING = 56;
const MAX_LABEL_LENGTH = 22;
const DIMMED_OPACITY = 0.14;

export const formatStep = (step) => `step ${step.toLocaleString("en")}`;
const formatPercent = (value) => `${Math.round(100 * value)}%`;
const formatIou = (value) => value.toFixed(2).replace(/^0/, "");
const toRect = ([x1, y1, x2, y2]) => ({ x: x1, y: y1, width: Math.max(x2 - x1, 0), height: Math.max(y2 - y1, 0) });
const createText = (x, y, text, style = {}) => createSvgElement("text", { x, y, ...style }, text);
const getStrongStyle = () => ({ fill: getCssValue("--text"), "font-weight": 600 });
const findLeader = ({ inflated_probabilities: values }) => values.indexOf(Math.max(...values));

/** Returns a group that toggles the predictor's highlight on a click. */
function createPredictorGroup(predictor, ...children) {
  const opacity = isDimmed(predictor) ? DIMMED_OPACITY : 1;
  return createSvgElement("g", { "data-predictor": predictor, cursor: "pointer", opacity }, ...children);
}

/** Returns the crop with the ground-truth box and each predictor's proposal, whose weight follows its probability. */
function createImage(probe, assignment, width, clipId) {
  const height = width / IMAGE_ASPECT_RATIO;
  const [left, top, right] = probe.view;
  const scale = width / (right - left);
  const project = (box) => toRect(box.map((value, index) => (value - (index % 2 ? top : left)) * scale));
  const probabilities = assignment.inflated_probabilities;
  const proposals = [...probabilities.keys()]
    .toSorted((first, second) => probabilities[first] - probabilities[second])
    .map((predictor) => {
      const weight =
        predictor === getHighlightedPredictor() ? 1 : probabilities[predictor] / Math.max(...probabilities);
      const style = { fill: "none", stroke: getPaletteColor(predictor), "stroke-width": 1.2 + 2.6 * weight, rx: 2 };
      const rect = { ...project(assignment.proposals[predictor]), ...style, "stroke-opacity": 0.6 + 0.4 * weight };
      return createPredictorGroup(predictor, createSvgElement("rect", rect));
    });
  const image = { ...project(probe.crop), href: `data:image/jpeg;base64,${probe.jpeg}`, preserveAspectRatio: "none" };
  const truthStyle = { fill: "none", stroke: "#ffffff", "stroke-width": 2, "stroke-dasharray": "6 4" };
  return [
    createSvgElement("clipPath", { id: clipId }, createSvgElement("rect", { width, height, rx: 8 })),
    createSvgElement(
      "g",
      { "clip-path": `url(#${clipId})` },
      createSvgElement("rect", { width, height, fill: "#11141b" }),
      // Darkening the image keeps the outlines legible on any background.
      createSvgElement("image", { ...image, opacity: 0.62 }),
      ...proposals,
      createSvgElement("rect", { ...project(probe.box), ...truthStyle }),
    ),
  ];
}

/** Returns a titled row with one bar for each predictor. A bar has its full height at `maximum`. */
function createBars(title, values, maximum, formatValue, width) {
  const columnWidth = width / values.length;
  const barWidth = Math.min(0.72 * columnWidth, 34);
  const baseline = BAR_ROW_HEIGHT - 4;
  const bars = values.map((value, predictor) => {
    const x = (predictor + 0.5) * columnWidth;
    const height = Math.max((BAR_HEIGHT * value) / maximum, 1);
    const isLabelled = columnWidth >= MIN_LABELLED_COLUMN_WIDTH || predictor === values.indexOf(Math.max(...values));
    const rect = { x: x - barWidth / 2, y: baseline - height, width: barWidth, height, rx: 2 };
    return createPredictorGroup(
      predictor,
      createSvgElement("title", {}, `${formatPredictorName(predictor)}: ${formatValue(value)}`),
      createSvgElement("rect", { ...rect, fill: getPaletteColor(predictor) }),
      isLabelled ? createText(x, rect.y - 3, formatValue(value), { "text-anchor": "middle", "font-size": 10 }) : "",
    );
  });
  const axis = createSvgElement("line", { x2: width, y1: baseline, y2: baseline, stroke: getCssValue("--line") });
  return [createText(0, 13, title, getStrongStyle()), axis, ...bars];
}

/** Returns the row that shows how often each predictor was drawn, above the predictors' names. */
function createDraws({ drawn, ious }, width) {
  const columnWidth = width / ious.length;
  const columns = ious.map((_, predictor) => {
    const x = (predictor + 0.5) * columnWidth;
    const count = drawn.filter((index) => index === predictor).length;
    const radius = count ? Math.min(9, columnWidth / 2) : 2;
    const centred = { "text-anchor": "middle", "font-size": 10 };
    const fill = count ? getPaletteColor(predictor) : getCssValue("--line-strong");
    const isNamed = columnWidth >= MIN_LABELLED_COLUMN_WIDTH || predictor % 5 === 0;
    return createPredictorGroup(
      predictor,
      createSvgElement("circle", { cx: x, cy: 30, r: radius, fill }),
      count ? createText(x, 33.5, String(count), { ...centred, fill: "#000000", "font-weight": 700 }) : "",
      isNamed ? createText(x, 54, formatPredictorName(predictor), centred) : "",
    );
  });
  return [createText(0, 13, "4. Drawn for training", getStrongStyle()), ...columns];
}

/** Returns the stacked inflated probabilities on a square-root step axis, with a cursor at `frameIndex`. */
function createHistory(frames, probeIndex, frameIndex, width) {
  const top = 22;
  const bottom = top + HISTORY_HEIGHT;
  const lastStep = Math.max(frames.at(-1).step, 1);
  const toX = (step) => width * Math.sqrt(step / lastStep);
  const rows = frames.map(({ boxes }) => boxes[probeIndex].inflated_probabilities);
  let lowerEdge = frames.map(() => 0);
  const formatEdge = (edge) =>
    edge.map((sum, index) => formatPoint(toX(frames[index].step), bottom - sum * HISTORY_HEIGHT));
  const areas = rows[0].map((_, predictor) => {
    const upperEdge = lowerEdge.map((sum, index) => sum + (rows[index][predictor] ?? 0));
    const points = [...formatEdge(upperEdge), ...formatEdge(lowerEdge).toReversed()].join(" ");
    lowerEdge = upperEdge;
    return createPredictorGroup(predictor, createSvgElement("polygon", { points, fill: getPaletteColor(predictor) }));
  });
  const x = toX(frames[frameIndex].step);
  const ticks = [1e1, 1e2, 1e3, 1e4, 1e5, 1e6]
    .filter((step) => toX(step) > TICK_SPACING && toX(step) < width - TICK_SPACING)
    .map((step) => createText(toX(step), bottom + 15, step.toLocaleString("en"), { "text-anchor": "middle" }));
  const futureStyle = { fill: getCssValue("--surface"), opacity: 0.6, "pointer-events": "none" };
  const cursorStyle = { stroke: getCssValue("--text"), "stroke-width": 1.5 };
  return [
    createText(0, 13, "Probability after inflation, over training", getStrongStyle()),
    ...areas,
    createSvgElement("rect", { ...toRect([x, top, width, bottom]), ...futureStyle }),
    createSvgElement("line", { x1: x, x2: x, y1: top - 3, y2: bottom + 3, ...cursorStyle }),
    createText(0, bottom + 15, "step 0"),
    ...ticks,
    createText(width, bottom + 15, lastStep.toLocaleString("en"), { "text-anchor": "end" }),
  ];
}

function createHeading(probe, assignment, width) {
  const { width: boxWidth, height: boxHeight } = toRect(probe.box);
  const label = probe.label.length > MAX_LABEL_LENGTH ? `${probe.label.slice(0, MAX_LABEL_LENGTH)}…` : probe.label;
  const leader = findLeader(assignment);
  const leaderText = `${formatPredictorName(leader)}: ${formatPercent(assignment.inflated_probabilities[leader])}`;
  const name = createSvgElement("tspan", { ...getStrongStyle(), "font-size": 13 }, label);
  return [
    createSvgElement("text", { y: 14 }, name, ` · ${boxWidth.toFixed(0)} × ${boxHeight.toFixed(0)} px`),
    createText(width, 14, leaderText, { ...getStrongStyle(), "font-size": 13, "text-anchor": "end" }),
  ];
}

/** Returns the figure of `frames[frameIndex]`. Panels are side by side if `width` allows it, and otherwise stacked. */
export function createAssignmentFigure({ probes, frames }, frameIndex, width, idPrefix) {
  const columnCount = width >= probes.length * (MIN_PANEL_WIDTH + PANEL_GAP) - PANEL_GAP ? probes.length : 1;
  const panelWidth = Math.min((width - (columnCount - 1) * PANEL_GAP) / columnCount, 520);
  let height = 0;
  const panels = probes.map((probe, probeIndex) => {
    const assignment = frames[frameIndex].boxes[probeIndex];
    const { ious, probabilities, inflated_probabilities: inflated } = assignment;
    // Both probability rows share one scale, which is constant during the replay.
    const maximum = Math.max(...frames.flatMap(({ boxes }) => boxes[probeIndex].inflated_probabilities), 0.01);
    const rows = [
      [HEADING_HEIGHT, createHeading(probe, assignment, panelWidth)],
      [panelWidth / IMAGE_ASPECT_RATIO, createImage(probe, assignment, panelWidth, `${idPrefix}-${probeIndex}`)],
      [BAR_ROW_HEIGHT, createBars("1. IoU with the ground truth", ious, 1, formatIou, panelWidth)],
      [
        BAR_ROW_HEIGHT,
        createBars("2. Probability before inflation", probabilities, maximum, formatPercent, panelWidth),
      ],
      [BAR_ROW_HEIGHT, createBars("3. Probability after inflation", inflated, maximum, formatPercent, panelWidth)],
      [DRAW_ROW_HEIGHT, createDraws(assignment, panelWidth)],
      [HISTORY_ROW_HEIGHT, createHistory(frames, probeIndex, frameIndex, panelWidth)],
    ];
    const x = (probeIndex % columnCount) * (panelWidth + PANEL_GAP);
    let y = columnCount === 1 && probeIndex ? height + PANEL_GAP : 0;
    const groups = rows.map(([rowHeight, children]) => {
      const group = createSvgElement("g", { transform: `translate(${formatPoint(x, y)})` }, ...children);
      y += rowHeight + ROW_GAP;
      return group;
    });
    height = Math.ceil(y);
    return createSvgElement("g", {}, ...groups);
  });
  const leaders = frames[frameIndex].boxes.map(
    (assignment, index) => `${formatPredictorName(findLeader(assignment))} for ${probes[index].label}`,
  );
  const description = `At ${formatStep(frames[frameIndex].step)}, the likeliest predictor is ${leaders.join(", ")}`;
  const style = { "font-family": getCssValue("--font"), "font-size": 11, fill: getCssValue("--muted") };
  const size = { width, height, viewBox: `0 0 ${width} ${height}` };
  return createSvgElement("svg", { ...size, role: "img", "aria-label": description, ...style }, ...panels);
}
