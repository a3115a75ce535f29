// Draws boxes and their captions on a canvas.
// A `view` maps image pixels to canvas pixels as x * view.scale + view.x. `view.strokeScale` scales lines and text.
import { getClassColor, getPaletteColor } from "../common/palette.js";
import { findFreeRect, listCaptionRects } from "./caption-layout.js";

export const VERDICT_COLORS = { tp: "#1fbf75", fp: "#ff4d5e", fn: "#ffb020", ignored: "#a8b0bd" };
const MAX_CAPTIONS = 200;
// Above this number of boxes in the viewport, full-width outlines would cover the image and be slow to draw.
const MAX_OUTLINED_BOXES = 400;
const DIMMED_ALPHA = 0.15;

export function getBoxColor(item, { colorBy, classes }) {
  if (item.color) return item.color;
  if (colorBy === "predictor") return item.predictor == null ? "#ffffff" : getPaletteColor(item.predictor);
  if (colorBy === "verdict") return VERDICT_COLORS[item.verdict] ?? "#ffffff";
  return getClassColor(item.label, classes);
}

export function formatCaption(item) {
  return item.text ?? [item.label, item.score?.toFixed(2)].filter((part) => part != null).join(" ");
}

/** Converts a box in image pixels to [x, y, width, height] in canvas pixels. */
export function toCanvasRect([x1, y1, x2, y2], view) {
  return [x1 * view.scale + view.x, y1 * view.scale + view.y, (x2 - x1) * view.scale, (y2 - y1) * view.scale];
}

/** Returns whether the box belongs to a predictor other than the highlighted one. */
export const isBoxDimmed = (item, highlight) =>
  highlight != null && item.predictor != null && item.predictor !== highlight;

/** Returns the text colour that contrasts with `background`, which is #rrggbb. */
function getTextColor(background) {
  const [red, green, blue] = [1, 3, 5].map((offset) => parseInt(background.slice(offset, offset + 2), 16));
  return 0.299 * red + 0.587 * green + 0.114 * blue < 125 ? "#ffffff" : "#0b0e14";
}

function drawOutline(context, item, color, view, lineWidth) {
  // Rounding to whole pixels prevents anti-aliasing from blending the line with its border.
  const rect = toCanvasRect(item.box, view).map(Math.round);
  context.setLineDash(item.dashed ? [6 * view.strokeScale, 4 * view.strokeScale] : []);
  // The dark border keeps any colour visible on any image.
  context.strokeStyle = "rgb(0 0 0 / 55%)";
  context.lineWidth = (lineWidth + 2) * view.strokeScale;
  context.strokeRect(...rect);
  context.strokeStyle = color;
  context.lineWidth = lineWidth * view.strokeScale;
  context.strokeRect(...rect);
}

/** Draws 1 px outlines without a border. It uses fillRect, which is much faster than strokeRect. */
function drawHairlines(context, items, view, settings, highlight) {
  const colorKey = settings.colorBy === "class" ? "label" : settings.colorBy;
  const lineWidth = view.strokeScale;
  for (const group of Map.groupBy(items, (item) => item.color ?? item[colorKey]).values()) {
    context.fillStyle = getBoxColor(group[0], settings);
    for (const item of group) {
      const [x, y, width, height] = toCanvasRect(item.box, view).map(Math.round);
      context.globalAlpha = isBoxDimmed(item, highlight) ? DIMMED_ALPHA : 1;
      for (const top of [y, y + height]) context.fillRect(x, top, width + lineWidth, lineWidth);
      for (const left of [x, x + width]) context.fillRect(left, y, lineWidth, height);
    }
  }
}

function isInViewport(item, view) {
  const [x, y, width, height] = toCanvasRect(item.box, view);
  return x + width >= 0 && y + height >= 0 && x <= view.width && y <= view.height;
}

/**
 * Draws the captions of `activeItems`, and then those of `items` that cover neither an earlier caption nor a box of
 * `obstacles`. A solid box prefers its caption above it, and a dashed box below.
 */
function drawCaptions(context, items, view, { settings, activeItems, obstacles }) {
  context.font = `600 ${12 * view.strokeScale}px Inter, system-ui, sans-serif`;
  context.textBaseline = "middle";
  const boxRects = obstacles.map((item) => toCanvasRect(item.box, view));
  const captionRects = [];
  for (const item of new Set([...activeItems, ...items])) {
    const caption = formatCaption(item);
    if (!caption) continue;
    const size = [context.measureText(caption).width + 8 * view.strokeScale, 17 * view.strokeScale];
    const candidates = listCaptionRects(toCanvasRect(item.box, view), size, view);
    if (item.dashed) candidates.reverse();
    const rect = findFreeRect(candidates, captionRects, boxRects) ?? (activeItems.includes(item) && candidates[0]);
    if (!rect) continue;
    captionRects.push(rect);
    context.fillStyle = getBoxColor(item, settings);
    context.fillRect(...rect);
    context.fillStyle = getTextColor(context.fillStyle); // The getter normalizes any notation to #rrggbb.
    context.fillText(caption, rect[0] + 4 * view.strokeScale, rect[1] + rect[3] * 0.54);
  }
}

/** Draws `items` with the first one on top. `activeItems` (hovered or selected) are filled and always captioned. */
export function drawBoxes(context, items, view, { settings, highlight, activeItems, showCaptions }) {
  let outlined = items.filter((item) => isInViewport(item, view));
  const active = activeItems.filter((item) => outlined.includes(item));
  if (outlined.length > MAX_OUTLINED_BOXES) {
    drawHairlines(context, outlined, view, settings, highlight);
    outlined = active;
  }
  for (const item of outlined.toReversed()) {
    const color = getBoxColor(item, settings);
    const isActive = active.includes(item);
    if (isActive) {
      context.globalAlpha = 0.16;
      context.fillStyle = color;
      context.fillRect(...toCanvasRect(item.box, view));
    }
    context.globalAlpha = isBoxDimmed(item, highlight) ? DIMMED_ALPHA : 1;
    drawOutline(context, item, color, view, item.weight ?? (isActive ? 3 : 2));
  }
  context.globalAlpha = 1;
  const captioned = showCaptions ? outlined.filter((item) => !item.hideCaption && !isBoxDimmed(item, highlight)) : [];
  const obstacles = outlined.filter((item) => !item.inert);
  drawCaptions(context, captioned.slice(0, MAX_CAPTIONS), view, { settings, activeItems: active, obstacles });
}
