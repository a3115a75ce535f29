// One predictor on the predictor map: its trajectory, its mean box and its size spread.
import { getCssValue } from "../common/dom.js";
import { clamp } from "../common/geometry.js";
import { getPaletteColor } from "../common/palette.js";
import { formatPredictorName, isDimmed } from "../common/predictors.js";
import { createSvgElement, formatPoint, setAttributes } from "./svg.js";

export class PredictorMarker {
  constructor(predictor) {
    const color = getPaletteColor(predictor);
    const background = getCssValue("--surface");
    this.predictor = predictor;
    this.polyline = createSvgElement("polyline", {
      fill: "none",
      stroke: color,
      "stroke-width": 1.6,
      "stroke-opacity": 0.7,
      "stroke-linejoin": "round",
      "stroke-linecap": "round",
    });
    this.box = createSvgElement("rect", {
      rx: 2,
      "pointer-events": "stroke",
      fill: color,
      "fill-opacity": 0.1,
      stroke: color,
      "stroke-width": 1.6,
    });
    this.spreadEllipse = createSvgElement("ellipse", {
      "pointer-events": "none",
      fill: color,
      "fill-opacity": 0.12,
      stroke: color,
      "stroke-dasharray": "2 3",
    });
    this.dot = createSvgElement("circle", { r: 4, fill: color, stroke: background, "stroke-width": 1.5 });
    const labelStyle = {
      "pointer-events": "none",
      fill: getCssValue("--text"),
      "font-size": 10.5,
      "font-weight": 600,
      stroke: background,
      "stroke-width": 3,
      "stroke-opacity": 0.8,
      "stroke-linejoin": "round",
      "paint-order": "stroke",
    };
    this.label = createSvgElement("text", labelStyle, formatPredictorName(predictor));
    this.tooltip = createSvgElement("title");
    const parts = [this.tooltip, this.box, this.spreadEllipse, this.dot, this.label];
    this.group = createSvgElement("g", { "data-predictor": predictor, cursor: "pointer" }, ...parts);
  }

  /** Moves the marker to point `pointIndex` of `trajectory` ({x, y, spread}, all in log2 units). */
  moveTo({ toX, toY, xRange, yRange, boxScale }, trajectory, pointIndex, isLabelVisible) {
    const width = 2 ** trajectory.x[pointIndex];
    const height = 2 ** trajectory.y[pointIndex];
    const spread = trajectory.spread?.[pointIndex] ?? 0;
    const cx = toX(clamp(trajectory.x[pointIndex], ...xRange));
    const cy = toY(clamp(trajectory.y[pointIndex], ...yRange));
    const opacity = isDimmed(this.predictor) ? 0.14 : 1;
    const points = trajectory.x
      .slice(0, pointIndex + 1)
      .map((x, index) => formatPoint(toX(x), toY(trajectory.y[index])));

    setAttributes(this.polyline, { opacity, points: points.join(" ") });
    setAttributes(this.group, { opacity });
    setAttributes(this.box, {
      x: cx - (width * boxScale) / 2,
      y: cy - (height * boxScale) / 2,
      width: width * boxScale,
      height: height * boxScale,
    });
    setAttributes(this.spreadEllipse, { cx, cy, rx: toX(spread) - toX(0), ry: toY(0) - toY(spread) });
    setAttributes(this.dot, { cx, cy });
    setAttributes(this.label, { x: cx + 7, y: cy - 5, opacity: isLabelVisible ? 1 : 0 });
    const sizeText = `${width.toFixed(0)} × ${height.toFixed(0)} px`;
    const spreadText = spread ? `, size spread ${(spread * Math.LN2).toFixed(2)}` : "";
    this.tooltip.textContent = `${formatPredictorName(this.predictor)}: ${sizeText}${spreadText}`;
  }
}
