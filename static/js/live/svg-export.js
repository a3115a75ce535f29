// Exports a figure that is drawn as plain SVG, with a title, the run's name and a legend of the predictors.
import { formatExportSubtitle } from "../charts/image-export.js";
import { getCssValue } from "../common/dom.js";
import { getPaletteColor } from "../common/palette.js";
import { formatPredictorName } from "../common/predictors.js";
import { createSvgElement } from "./svg.js";

const MARGIN = 24;
const HEADER_HEIGHT = 76;
const MIN_CONTENT_WIDTH = 640;
const LEGEND_ITEM_WIDTH = 52;
const LEGEND_ROW_HEIGHT = 20;
const PNG_SCALE = 3;

function createLegend(predictorCount, columnCount, top) {
  return Array.from({ length: predictorCount }, (_, predictor) => {
    const x = MARGIN + (predictor % columnCount) * LEGEND_ITEM_WIDTH;
    const y = top + Math.floor(predictor / columnCount) * LEGEND_ROW_HEIGHT;
    return [
      createSvgElement("rect", { x, y: y - 10, width: 11, height: 11, rx: 2, fill: getPaletteColor(predictor) }),
      createSvgElement("text", { x: x + 16, y }, formatPredictorName(predictor)),
    ];
  }).flat();
}

/** Returns `figure` as a Blob. `format` is "svg" or "png". `details` follow the run's name, and `note` the legend. */
export async function exportSvgFigure(figure, { format, title, details, predictorCount, note }) {
  const contentWidth = Math.max(Number(figure.getAttribute("width")), MIN_CONTENT_WIDTH);
  const columnCount = Math.floor(contentWidth / LEGEND_ITEM_WIDTH);
  const legendTop = HEADER_HEIGHT + Number(figure.getAttribute("height")) + MARGIN;
  const noteTop = legendTop + Math.ceil(predictorCount / columnCount) * LEGEND_ROW_HEIGHT;
  const width = contentWidth + 2 * MARGIN;
  const height = noteTop + MARGIN;
  const style = { "font-family": getCssValue("--font"), "font-size": 12, fill: getCssValue("--muted") };
  const titleStyle = { "font-size": 18, "font-weight": 600, fill: getCssValue("--text") };
  const root = createSvgElement(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}`, ...style },
    createSvgElement("rect", { width, height, fill: getCssValue("--surface") }),
    createSvgElement("text", { x: MARGIN, y: 34, ...titleStyle }, title),
    createSvgElement("text", { x: MARGIN, y: 55, "font-size": 13 }, formatExportSubtitle(details)),
    createSvgElement("g", { transform: `translate(${MARGIN},${HEADER_HEIGHT})` }, figure.cloneNode(true)),
    ...createLegend(predictorCount, columnCount, legendTop),
    createSvgElement("text", { x: MARGIN, y: noteTop }, note),
  );
  const source = new XMLSerializer().serializeToString(root);
  if (format === "svg") return new Blob([source], { type: "image/svg+xml" });
  const image = Object.assign(new Image(), { src: `data:image/svg+xml,${encodeURIComponent(source)}` });
  await image.decode();
  const canvas = new OffscreenCanvas(width * PNG_SCALE, height * PNG_SCALE);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}
