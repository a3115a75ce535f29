// Exports the data of a figure as CSV.
import { unescapePlotText } from "./escaping.js";

function formatCsvCell(value) {
  if (typeof value !== "string") return value ?? "";
  // A leading apostrophe prevents a spreadsheet from evaluating the text as a formula.
  return `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

export function createCsvBlob(rows) {
  const lines = rows.map((row) => `${row.map(formatCsvCell).join(",")}\r\n`);
  return new Blob(["\ufeff", lines.join("")], { type: "text/csv" });
}

/** Returns the points of a line as {series, x, y, extra}, where `extra` maps further column titles to values. */
function listLinePoints({ name, panel = 0, x, y, low, high, hollow }, { panels, steps }) {
  return y.map((value, index) => ({
    series: panels ? `${panels[panel]}: ${name}` : name,
    x: (x ?? steps)[index],
    y: value,
    extra: { ...(low && { low: low[index], high: high[index] }), ...(hollow && { sample: hollow[index] }) },
  }));
}

/** Returns the points of a raw Plotly trace in the format of `listLinePoints`. A heatmap has one for each cell. */
function listTracePoints({ name = "", x, y, z, meta }, { layout }) {
  const extraColumns = Object.entries(meta?.columns ?? (z ? { value: z } : {}));
  const getTickName = (axis, value) => layout?.[axis]?.names?.[value] ?? unescapePlotText(value);
  const createPoint = (xValue, yValue, selectValue) => ({
    series: unescapePlotText(name),
    x: getTickName("xaxis", xValue),
    y: getTickName("yaxis", yValue),
    extra: Object.fromEntries(extraColumns.map(([title, values]) => [title, selectValue(values)])),
  });
  if (!z) return (y ?? x).map((_, index) => createPoint(x?.[index], y?.[index], (values) => values[index]));
  return z.flatMap((cells, row) =>
    cells.map((_, column) => createPoint(x?.[column] ?? column, y?.[row] ?? row, (values) => values[row][column])),
  );
}

/** Returns a header row, followed by one row for each point of the figure. */
export function listFigureRows(figure) {
  const points = [
    ...(figure.lines ?? []).flatMap((line) => listLinePoints(line, figure)),
    ...(figure.traces ?? []).flatMap((trace) => listTracePoints(trace, figure)),
  ];
  const extraTitles = [...new Set(points.flatMap(({ extra }) => Object.keys(extra)))];
  const header = ["series", figure.x?.title ?? "x", figure.y?.title ?? "y", ...extraTitles];
  return [
    header,
    ...points.map(({ series, x, y, extra }) => [series, x, y, ...extraTitles.map((title) => extra[title])]),
  ];
}
