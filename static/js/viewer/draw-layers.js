// Draws the overlays that show a model's internals. draw-boxes.js describes `view`.
import { clamp } from "../common/geometry.js";
import { getBoxColor, isBoxDimmed, toCanvasRect } from "./draw-boxes.js";

const HEATMAP_COLOR_STOPS = [
  [0, 0, 4],
  [87, 16, 110],
  [188, 55, 84],
  [249, 142, 9],
  [252, 255, 164],
];

function getHeatmapColor(value) {
  const position = clamp(value, 0, 0.999) * (HEATMAP_COLOR_STOPS.length - 1);
  const [low, high] = HEATMAP_COLOR_STOPS.slice(Math.floor(position));
  return `rgb(${low.map((channel, index) => channel + (high[index] - channel) * (position % 1)).join(" ")})`;
}

/** Draws `values`, a list of rows of numbers in [0, 1]. `cell` is the size of one value in image pixels. */
function drawHeatmap(context, { cell: [cellWidth, cellHeight], values }, view) {
  context.globalAlpha = 0.68;
  for (const [row, rowValues] of values.entries()) {
    for (const [column, value] of rowValues.entries()) {
      const cellBox = [column * cellWidth, row * cellHeight, (column + 1) * cellWidth, (row + 1) * cellHeight];
      const [left, top, width, height] = toCanvasRect(cellBox, view);
      const [x1, y1, x2, y2] = [left, top, left + width, top + height].map(Math.round);
      context.fillStyle = getHeatmapColor(value);
      context.fillRect(x1, y1, x2 - x1, y2 - y1);
    }
  }
}

function drawGrid(context, { cell: [cellWidth, cellHeight], columns, rows }, view) {
  context.beginPath();
  for (let column = 0; column < columns; column++) {
    context.rect(...toCanvasRect([column * cellWidth, 0, (column + 1) * cellWidth, rows * cellHeight], view));
  }
  for (let row = 0; row < rows; row++) {
    context.rect(...toCanvasRect([0, row * cellHeight, columns * cellWidth, (row + 1) * cellHeight], view));
  }
  context.strokeStyle = "rgb(0 0 0 / 30%)";
  context.lineWidth = 2 * view.strokeScale;
  context.stroke();
  context.strokeStyle = "rgb(255 255 255 / 70%)";
  context.lineWidth = 0.75 * view.strokeScale;
  context.stroke();
}

/** Darkens the image and highlights `boxes`, such as grid cells. */
function drawSpotlight(context, { boxes }, view) {
  context.fillStyle = "rgb(8 10 16 / 42%)";
  context.fillRect(0, 0, view.width, view.height);
  context.fillStyle = "#ffffff";
  context.strokeStyle = "#ffffff";
  context.lineWidth = view.strokeScale;
  for (const box of boxes) {
    context.globalAlpha = boxes.length > 3 ? 0.2 : 0.45;
    context.fillRect(...toCanvasRect(box, view));
    context.globalAlpha = 0.9;
    context.strokeRect(...toCanvasRect(box, view));
  }
}

/** Draws `items` ({box, score, predictor}) in their predictors' colours, with opacity proportional to the score. */
function drawProposals(context, { items }, view, highlight) {
  const maxScore = items.reduce((max, item) => Math.max(max, item.score), 1e-6);
  context.lineWidth = view.strokeScale;
  for (const item of items.toReversed()) {
    if (isBoxDimmed(item, highlight)) continue;
    context.globalAlpha = 0.2 + (0.8 * item.score) / maxScore;
    context.strokeStyle = getBoxColor(item, { colorBy: "predictor" });
    context.strokeRect(...toCanvasRect(item.box, view));
  }
}

const RENDERER_BY_KIND = { heat: drawHeatmap, grid: drawGrid, spotlight: drawSpotlight, proposals: drawProposals };

/** Draws a layer of any kind. `width` and `height` are the image size in pixels. */
export function drawLayer(context, layer, view, { width, height, highlight }) {
  context.save();
  // Grids extend into the padding of the network input, which is outside the image.
  context.beginPath();
  context.rect(...toCanvasRect([0, 0, width, height], view));
  context.clip();
  // The coordinates of a layer that covers one tile are relative to the tile's `origin`.
  const [x, y] = toCanvasRect([...(layer.origin ?? [0, 0]), 0, 0], view);
  RENDERER_BY_KIND[layer.kind](context, layer, { ...view, x, y }, highlight);
  context.restore();
}
