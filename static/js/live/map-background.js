// The static layers of the predictor map: axes, box density, guides and k-means centres.
// A `frame` is the result of computeFrame. Its axes are log2 of the box width and height in input pixels.
import { getCssValue } from "../common/dom.js";
import { clamp } from "../common/geometry.js";
import { computeContours } from "./contours.js";
import { createSvgElement, formatPoint } from "./svg.js";

const MARGIN_PX = { left: 50, right: 16, top: 8, bottom: 42 };
const CONTOUR_MASS_FRACTIONS = [0.98, 0.92, 0.8, 0.62, 0.42, 0.22, 0.08];
const ASPECT_RATIOS = { "1:3": 1 / 3, "1:1": 1, "3:1": 3 };
const MAX_BOX_FRACTION = 0.34; // The side of the largest drawn box, relative to the map's shorter side.

const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);

/** Returns the [min, max] of one axis. It covers the boxes between the 0.4th and 99.8th percentile, and `endpoints`. */
function computeAxisRange(binCenters, binCounts, endpoints) {
  const total = sumValues(binCounts);
  const values = endpoints.map((value) => clamp(value, binCenters[0] - 1, binCenters.at(-1) + 0.5));
  let cumulativeCount = 0;
  for (const [index, count] of binCounts.entries()) {
    if (cumulativeCount + count > 0.004 * total && cumulativeCount < 0.998 * total) values.push(binCenters[index]);
    cumulativeCount += count;
  }
  return [Math.floor(Math.min(...values) * 2 - 0.6) / 2, Math.ceil(Math.max(...values) * 2 + 1.3) / 2];
}

/**
 * Computes the geometry of a map of `width` x `height` CSS pixels. `toX` and `toY` convert log2 sizes to map pixels,
 * and `boxScale` converts input pixels to map pixels. Only the endpoints of `trajectories` affect the ranges.
 */
export function computeFrame({ log2_width, log2_height, counts }, trajectories, width, height) {
  const listEndpoints = (axis) => trajectories.flatMap((trajectory) => [trajectory[axis][0], trajectory[axis].at(-1)]);
  const columnCounts = log2_width.map((_, column) => sumValues(counts.map((row) => row[column])));
  const xRange = computeAxisRange(log2_width, columnCounts, listEndpoints("x"));
  const yRange = computeAxisRange(log2_height, counts.map(sumValues), listEndpoints("y"));
  const area = {
    x: MARGIN_PX.left,
    y: MARGIN_PX.top,
    width: width - MARGIN_PX.left - MARGIN_PX.right,
    height: height - MARGIN_PX.top - MARGIN_PX.bottom,
  };
  return {
    xRange,
    yRange,
    width,
    height,
    area,
    toX: (logWidth) => area.x + ((logWidth - xRange[0]) / (xRange[1] - xRange[0])) * area.width,
    toY: (logHeight) => area.y + ((yRange[1] - logHeight) / (yRange[1] - yRange[0])) * area.height,
    boxScale: (MAX_BOX_FRACTION * Math.min(area.width, area.height)) / 2 ** (Math.max(xRange[1], yRange[1]) - 0.5),
  };
}

export function createDensityLayer({ toX, toY }, { log2_width, log2_height, counts }) {
  const toLogSize = (binCenters, bin) => binCenters[0] + bin * (binCenters[1] - binCenters[0]);
  const formatVertex = ([column, row]) =>
    formatPoint(toX(toLogSize(log2_width, column)), toY(toLogSize(log2_height, row)));
  const formatPolygon = (polygon) => `M${polygon.map(formatVertex).join("L")}Z`;
  const color = getCssValue("--density");
  const style = {
    fill: color,
    "fill-opacity": 0.06,
    "fill-rule": "evenodd",
    stroke: color,
    "stroke-opacity": 0.16,
    "stroke-width": 0.75,
  };
  return computeContours(counts, CONTOUR_MASS_FRACTIONS).map((polygons) =>
    createSvgElement("path", { d: polygons.map(formatPolygon).join(""), ...style }),
  );
}

function listIntegers([min, max]) {
  return Array.from({ length: Math.floor(max) - Math.ceil(min) + 1 }, (_, index) => Math.ceil(min) + index);
}

export function createAxesLayer({ toX, toY, xRange, yRange, area, height }) {
  const right = area.x + area.width;
  const bottom = area.y + area.height;
  const stroke = getCssValue("--grid");
  return [
    ...listIntegers(xRange).flatMap((exponent) => [
      createSvgElement("line", { x1: toX(exponent), x2: toX(exponent), y1: area.y, y2: bottom, stroke }),
      createSvgElement("text", { x: toX(exponent), y: bottom + 17, "text-anchor": "middle" }, 2 ** exponent),
    ]),
    ...listIntegers(yRange).flatMap((exponent) => [
      createSvgElement("line", { x1: area.x, x2: right, y1: toY(exponent), y2: toY(exponent), stroke }),
      createSvgElement("text", { x: area.x - 8, y: toY(exponent) + 4, "text-anchor": "end" }, 2 ** exponent),
    ]),
    createSvgElement("rect", { ...area, rx: 4, fill: "none", stroke: getCssValue("--line") }),
    createSvgElement(
      "text",
      { x: area.x + area.width / 2, y: height - 6, "text-anchor": "middle" },
      "box width in input pixels (log scale)",
    ),
    createSvgElement(
      "text",
      { transform: `translate(11 ${area.y + area.height / 2}) rotate(-90)`, "text-anchor": "middle" },
      "box height",
    ),
  ];
}

/** Creates the diagonals of constant aspect ratio, and the scale bar for the drawn boxes. */
export function createGuidesLayer({ toX, toY, xRange, yRange, area, boxScale }) {
  const style = { stroke: getCssValue("--line-strong"), "stroke-dasharray": "2 5" };
  const diagonals = Object.entries(ASPECT_RATIOS).flatMap(([name, ratio]) => {
    const offset = Math.log2(ratio);
    const start = Math.max(xRange[0], yRange[0] + offset);
    const end = Math.min(xRange[1], yRange[1] + offset);
    if (end - start < 0.5) return [];
    return [
      createSvgElement("line", {
        x1: toX(start),
        y1: toY(start - offset),
        x2: toX(end),
        y2: toY(end - offset),
        ...style,
      }),
      createSvgElement("text", { x: toX(start) + 18, y: toY(start - offset) - 5, "font-size": 10 }, name),
    ];
  });
  const barLength = 2 ** Math.round(Math.log2(56 / boxScale)); // input pixels
  const right = area.x + area.width - 14;
  const bottom = area.y + area.height - 14;
  const barPath = `M${right - barLength * boxScale},${bottom - 4}v4H${right}v-4`;
  return [
    ...diagonals,
    createSvgElement("path", { d: barPath, fill: "none", stroke: getCssValue("--muted") }),
    createSvgElement(
      "text",
      { x: right, y: bottom - 9, "text-anchor": "end", "font-size": 10 },
      `drawn boxes: ${barLength} px`,
    ),
  ];
}

/** Creates a cross at each of `centers`, which are [width, height] in input pixels. */
export function createKmeansLayer({ toX, toY }, centers) {
  const style = { class: "centre", stroke: getCssValue("--text"), "stroke-width": 1.6, "stroke-linecap": "round" };
  return centers.map(([width, height]) => {
    const d = `M${formatPoint(toX(Math.log2(width)) - 4, toY(Math.log2(height)) - 4)}l8,8m0,-8l-8,8`;
    const tooltip = createSvgElement("title", {}, `k-means centre: ${width.toFixed(0)} × ${height.toFixed(0)} px`);
    return createSvgElement("path", { d, ...style }, tooltip);
  });
}
