// Exports a chart as an SVG or PNG file.
import { getCssValue } from "../common/dom.js";
import { escapePlotText } from "./escaping.js";
import { buildPlotlyFigure } from "./layout.js";

const LEGEND_ROW_HEIGHT_PX = 21;
const MAX_EXPORT_NAME_LENGTH = 50;

/** Returns the page's heading, which is the name of its run, dataset or study, followed by `details`. */
export function formatExportSubtitle(details) {
  const name = document.querySelector("h1")?.textContent.trim() ?? "";
  const shortName = name.length > MAX_EXPORT_NAME_LENGTH ? `${name.slice(0, MAX_EXPORT_NAME_LENGTH)}…` : name;
  return [shortName, ...details].filter(Boolean).join(" · ");
}

export const describeSmoothing = (strength) => (strength ? `smoothing ${strength} (moving average)` : "no smoothing");

/** Copies the zoom and the hidden traces of the rendered `plot` to `data` and `layout`. */
function copyViewState(plot, data, layout) {
  for (const trace of data) {
    trace.visible = plot.data.find(({ uid }) => uid && uid === trace.uid)?.visible ?? trace.visible;
  }
  for (const axis of ["xaxis", "yaxis"]) {
    if (plot.layout[axis].autorange === false) layout[axis].range = plot.layout[axis].range;
  }
}

/** Returns the chart as a Blob with its own title, subtitle, legend and background. `format` is "svg" or "png". */
export async function exportChartImage(plot, figure, { title, format, smoothing, isZoomed }) {
  const size = { width: figure.panels ? 1100 : 800, height: Math.max(480, plot.clientHeight) };
  const { data, layout } = buildPlotlyFigure(figure, { ...size, smoothing, isZoomed, standalone: true });
  copyViewState(plot, data, layout);
  const details = figure.lines?.some((line) => line.smooth) ? [describeSmoothing(smoothing)] : [];
  Object.assign(layout, {
    // On the page, a single line needs no legend.
    showlegend: layout.showlegend || figure.lines?.length === 1,
    title: {
      text: escapePlotText(title),
      subtitle: {
        text: escapePlotText(formatExportSubtitle(details)),
        font: { size: 13, color: getCssValue("--muted") },
      },
      x: 0.02,
      y: 1,
      yanchor: "top",
      pad: { t: 18 },
      font: { size: 16, color: getCssValue("--text") },
    },
    font: { ...layout.font, size: 13 },
    paper_bgcolor: getCssValue("--surface"),
    margin: { l: 64, r: 24, t: figure.panels ? 100 : 76, b: 52 },
    legend: { tracegroupgap: 0 },
  });
  // Plotly scrolls a legend that is taller than the plot, which would truncate it in an image.
  const legendRowCount = layout.showlegend ? data.filter(({ showlegend }) => showlegend !== false).length : 0;
  const minHeight = layout.margin.t + layout.margin.b + LEGEND_ROW_HEIGHT_PX * (legendRowCount + 1);
  layout.height = Math.max(layout.height, minHeight);

  const scale = format === "png" ? 3 : 1;
  const options = { format, width: layout.width, height: layout.height, scale, imageDataOnly: true };
  const content = await Plotly.toImage({ data, layout }, options);
  if (format === "svg") return new Blob([content], { type: "image/svg+xml" });
  return new Blob([Uint8Array.from(atob(content), (character) => character.charCodeAt(0))], { type: "image/png" });
}
