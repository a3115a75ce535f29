// Converts the lines and raw traces of a figure (see webapp/charts/figure.py) to Plotly traces.
import { getCssValue } from "../common/dom.js";
import { getPaletteColor } from "../common/palette.js";
import { isDimmed } from "../common/predictors.js";
import { escapePlotText } from "./escaping.js";
import { smoothValues } from "./smoothing.js";

const DIMMED_OPACITY = 0.12;

/** Builds the filled band between a line's `low` and `high` values. */
function buildBandTrace(line, x, color) {
  const low = line.low ?? line.y;
  const high = line.high ?? line.y;
  const forward = [...x.keys()].filter((index) => low[index] !== null);
  const backward = forward.toReversed();
  return {
    type: "scatter",
    meta: { predictor: line.predictor },
    x: [...forward, ...backward].map((index) => x[index]),
    y: [...forward.map((index) => high[index]), ...backward.map((index) => low[index])],
    mode: "lines",
    fill: "toself",
    fillcolor: `${color}24`,
    line: { color: `${color}28`, width: 1 },
    hoverinfo: "skip",
    showlegend: false,
  };
}

/** Builds the trace of one line, preceded by its band if it has one. */
function buildTracesForLine(line, lineIndex, figure, smoothing) {
  const x = line.x ?? figure.steps;
  const color = getPaletteColor(line.predictor ?? line.color ?? lineIndex);
  // The uid derives from the name, so that a hidden line stays hidden when another is inserted before it.
  const sameNameCount = figure.lines.slice(0, lineIndex).filter(({ name }) => name === line.name).length;
  const uid = [sameNameCount, ...new TextEncoder().encode(line.name)].join("-");
  const isPredictor = line.predictor !== undefined;
  const hoverValue = `<b>%{fullData.name}</b>  %{y:${figure.y?.format ?? ".4~g"}}`;
  const trace = {
    type: "scatter",
    meta: { predictor: line.predictor },
    uid: `line${uid}`,
    name: escapePlotText(line.name),
    x,
    y: line.smooth ? smoothValues(line.y, smoothing) : line.y,
    mode: line.markers || x.length === 1 ? "lines+markers" : "lines",
    line: { color, width: 1.8, dash: line.dash ?? "solid" },
    marker: line.hollow
      ? { size: 6.5, symbol: line.hollow.map((isHollow) => (isHollow ? "circle-open" : "circle")) }
      : { size: 5 },
    text: line.hollow?.map((isHollow) => (isHollow ? "<br>on a sample of the images" : " ")),
    opacity: isPredictor && isDimmed(line.predictor) ? DIMMED_OPACITY : 1,
    connectgaps: true,
    hovertemplate: `${hoverValue}<br>at %{x:,.4~f}${line.hollow ? "%{text}" : ""}<extra></extra>`,
  };
  if (line.smooth && line.low && !smoothing) {
    // Without smoothing, a downsampled line plots the minimum and maximum of each bucket, to preserve spikes.
    const y = line.low.flatMap((low, index) => [low, line.high[index]]);
    return [{ ...trace, x: x.flatMap((value) => [value, value]), y }];
  }
  const hasBand = !isPredictor && (line.low || (line.smooth && smoothing));
  return hasBand ? [{ ...buildBandTrace(line, x, color), uid: `band${uid}` }, trace] : [trace];
}

/** Builds the traces of `figure.lines`. Predictors are in the legend only if `standalone`: pages have their own. */
export function buildLineTraces(figure, { smoothing, standalone }) {
  const seenGroups = new Set();
  return (figure.lines ?? []).flatMap((line, index) => {
    const legendgroup = figure.panels ? line.name : `line${index}`;
    const showlegend = (standalone || line.predictor === undefined) && !seenGroups.has(legendgroup);
    const axes = line.panel ? { xaxis: `x${line.panel + 1}`, yaxis: `y${line.panel + 1}` } : {};
    seenGroups.add(legendgroup);
    return buildTracesForLine(line, index, figure, smoothing).map((trace) => ({
      showlegend,
      legendgroup,
      ...axes,
      ...trace,
    }));
  });
}

/** Returns a copy of a raw trace in the palette colour whose index is its `meta.color` or `meta.predictor`. */
export function applyTraceColor(trace) {
  // Plotly's automatic text colour ignores the opacity of a heatmap cell.
  if (trace.type === "heatmap") return { ...trace, textfont: { color: getCssValue("--text"), ...trace.textfont } };
  const { predictor, color: colorIndex = predictor } = trace.meta ?? {};
  const colored = { ...trace };
  if (colorIndex === undefined) return colored;
  const color = getPaletteColor(colorIndex);
  colored.line = { ...trace.line, color };
  colored.marker = { ...trace.marker, color };
  if (trace.error_y) colored.error_y = { ...trace.error_y, color };
  if (predictor !== undefined && isDimmed(predictor)) colored.opacity = DIMMED_OPACITY;
  return colored;
}
