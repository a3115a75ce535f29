// Converts a figure (see webapp/charts/figure.py) to Plotly's data and layout.
import { getCssValue } from "../common/dom.js";
import { getPaletteColor } from "../common/palette.js";
import { escapePlotText } from "./escaping.js";
import { applyTraceColor, buildLineTraces } from "./traces.js";

// A shorter plot has no x-axis title, and has fixed margins so that stacked charts align.
const COMPACT_HEIGHT_PX = 170;
const PANEL_PX = { width: 250, height: 230, columnGap: 22, rowGap: 50, outerMargin: 90 };

function buildAxis({ title, log, zero, format, range } = {}, overrides = {}) {
  return {
    title: { text: title && escapePlotText(title), standoff: 6, font: { size: 11 } },
    ...(log && { type: "log", minorloglabels: "complete" }),
    ...(zero && { rangemode: "tozero" }),
    ...(format && { tickformat: format.replace(/\.\d%/, "~%") }),
    ...(range && { range: [...range] }),
    gridcolor: getCssValue("--grid"),
    linecolor: getCssValue("--line-strong"),
    zeroline: false,
    automargin: true,
    ticklabelstandoff: 4,
    ...overrides,
  };
}

/** Returns tick settings for a log axis. Plotly's default ticks cluster below powers of ten, or number only one. */
function computeLogTicks(values) {
  const positive = values.filter((value) => value > 0);
  const min = positive.reduce((a, b) => Math.min(a, b), positive[0]);
  const max = positive.reduce((a, b) => Math.max(a, b), positive[0]);
  const octaveCount = Math.log2(max / min);
  if (octaveCount >= 2) return { tick0: 0, dtick: Math.log10(2) * Math.ceil(octaveCount / 5) };
  const step = (max - min) / 5;
  const magnitude = 10 ** Math.floor(Math.log10(step));
  const roundedStep = [1, 2, 5, 10].map((factor) => factor * magnitude).find((candidate) => candidate >= step);
  return step > 0 ? { tick0: 0, dtick: `L${roundedStep}` } : {};
}

/** Builds an invisible shape that extends the automatic y range. `autorangeoptions` is incorrect on a log axis. */
const buildRangeShape = ([y0, y1]) => ({ type: "line", xref: "paper", x0: 0, x1: 0, y0, y1, line: { width: 0 } });

/** Returns the [start, end] of panel `index` of `count`. `gap` and the result are fractions of the plot. */
const computeDomain = (index, count, gap) => [
  (index * (1 + gap)) / count,
  Math.min(((index + 1) * (1 + gap)) / count - gap, 1),
];

/** Returns the largest column count that fits in `width` and does not leave one panel alone in the last row. */
function chooseColumnCount(panelCount, width) {
  return (
    [4, 3, 2].find((count) => count <= panelCount && count * PANEL_PX.width < width && panelCount % count !== 1) ?? 1
  );
}

/** Builds the layout of small multiples that share both axis ranges. */
function buildPanelLayout(titles, { xaxis, yaxis, width, showlegend }) {
  const columnCount = chooseColumnCount(titles.length, width);
  const rowCount = Math.ceil(titles.length / columnCount);
  const layout = {
    height: rowCount * PANEL_PX.height + PANEL_PX.outerMargin - PANEL_PX.rowGap,
    margin: { l: 8, r: 8, t: showlegend ? 52 : 26, b: 8 },
    legend: { orientation: "h", x: 0, y: 1, yref: "container", yanchor: "top", tracegroupgap: 0 },
    annotations: [],
  };
  for (const [index, title] of titles.entries()) {
    const suffix = index ? index + 1 : "";
    const column = index % columnCount;
    const row = Math.floor(index / columnCount);
    const xDomain = computeDomain(column, columnCount, PANEL_PX.columnGap / width);
    const yDomain = computeDomain(rowCount - 1 - row, rowCount, PANEL_PX.rowGap / (rowCount * PANEL_PX.height));
    const isLastInColumn = index + columnCount >= titles.length;
    layout[`xaxis${suffix}`] = {
      ...xaxis,
      domain: xDomain,
      anchor: `y${suffix}`,
      title: isLastInColumn ? xaxis.title : {},
      ...(index && { matches: "x" }),
    };
    layout[`yaxis${suffix}`] = {
      ...yaxis,
      domain: yDomain,
      anchor: `x${suffix}`,
      title: column ? {} : yaxis.title,
      showticklabels: !column,
      ...(index && { matches: "y" }),
    };
    layout.annotations.push({
      xref: "paper",
      yref: "paper",
      x: xDomain[0],
      y: yDomain[1],
      xanchor: "left",
      yanchor: "bottom",
      text: escapePlotText(title),
      showarrow: false,
      font: { size: 12, weight: 600, color: getCssValue("--text") },
    });
  }
  return layout;
}

/** Returns Plotly's {data, layout}. `standalone` is for an exported image, which must contain its whole legend. */
export function buildPlotlyFigure(figure, { width, height, smoothing, isZoomed, standalone = false }) {
  const lineTraces = buildLineTraces(figure, { smoothing, standalone });
  const data = [...lineTraces, ...(figure.traces ?? []).map(applyTraceColor)];
  const { xaxis, yaxis, ...overrides } = structuredClone(figure.layout ?? {});
  const hasLogTicks = figure.y?.log && !isZoomed;
  const ticks = hasLogTicks ? computeLogTicks([...lineTraces.flatMap(({ y }) => y), ...(figure.y.include ?? [])]) : {};
  const layout = {
    width,
    height,
    uirevision: "constant", // Preserves zoom and hidden traces across redraws.
    font: { family: getCssValue("--font"), size: 11, color: getCssValue("--muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    colorway: Array.from({ length: 12 }, (_, index) => getPaletteColor(index)),
    margin: { l: 8, r: 8, t: 10, b: 8 },
    xaxis: buildAxis(figure.x, { showline: true, showgrid: false, ...xaxis }),
    yaxis: buildAxis(figure.y, { exponentformat: "none", ...ticks, ...yaxis }),
    shapes: figure.y?.include ? [buildRangeShape(figure.y.include)] : [],
    hovermode: "closest",
    hoverlabel: {
      bgcolor: getCssValue("--surface"),
      bordercolor: getCssValue("--line-strong"),
      font: { color: getCssValue("--text"), family: getCssValue("--font") },
    },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // A touch drag must scroll the page.
    showlegend: data.filter((trace) => trace.showlegend !== false).length > 1,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", tracegroupgap: 0 },
  };
  // A figure with panels sets its own height, so `height` is 0 before its first render.
  if (height < COMPACT_HEIGHT_PX && !figure.panels) {
    delete layout.xaxis.title;
    layout.margin = { l: 58, r: 14, t: 6, b: 24 };
    layout.yaxis.nticks = 5;
    // Fixed margins also avoid a second layout pass on each live update.
    layout.yaxis.automargin = false;
    layout.xaxis.automargin = false;
  }
  const panelLayout = figure.panels?.length ? buildPanelLayout(figure.panels, layout) : {};
  return { data, layout: { ...layout, ...panelLayout, ...overrides } };
}
