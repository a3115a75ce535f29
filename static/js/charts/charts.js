// Renders the charts of a page with Plotly. webapp/charts/figure.py describes the figure format.
import { createElement, downloadBlob, readPageData } from "../common/dom.js";
import { toggleHighlight } from "../common/predictors.js";
import { createCsvBlob, listFigureRows } from "./csv.js";
import { exportChartImage } from "./image-export.js";
import { buildPlotlyFigure } from "./layout.js";

const PLOTLY_CONFIG = { displayModeBar: false, showSendToCloud: false, showTips: false, doubleClick: "autosize" };

const charts = new Map(); // .plot element -> {figure, isVisible, isStale}
let smoothingStrength = 0.5;
let plotlyPromise;
let isRendering = false;

function loadPlotly() {
  plotlyPromise ??= new Promise((resolve, reject) => {
    if (window.Plotly) return resolve();
    const script = createElement("script", { src: document.querySelector("meta[name=plotly]").content });
    script.addEventListener("load", resolve);
    script.addEventListener("error", reject);
    document.head.append(script);
  });
  return plotlyPromise;
}

const getViewOptions = (plot) => ({ smoothing: smoothingStrength, isZoomed: plot.layout?.yaxis.autorange === false });

function addPlotListeners(plot, chart) {
  // The ticks of a log axis depend on the zoom.
  plot.on("plotly_relayout", () => chart.figure.y?.log && invalidateCharts([plot]));
  plot.on("plotly_click", ({ points: [point] }) => {
    if (point.data.meta?.predictor !== undefined) toggleHighlight(point.data.meta.predictor);
    plot.dispatchEvent(new CustomEvent("chartclick", { detail: point, bubbles: true }));
  });
}

async function renderChart(plot, chart) {
  chart.isStale = false;
  const options = { width: plot.clientWidth, height: plot.clientHeight, ...getViewOptions(plot) };
  const { data, layout } = buildPlotlyFigure(chart.figure, options);
  const isFirstRender = !plot.data;
  const isBlank = isFirstRender && data.every((trace) => trace.x?.length === 0);
  plot.toggleAttribute("data-blank", isBlank);
  if (isBlank) return;
  if (chart.figure.panels) plot.style.height = `${layout.height}px`;
  await Plotly.react(plot, data, layout, PLOTLY_CONFIG);
  if (isFirstRender) addPlotListeners(plot, chart);
}

/** Returns whether a chart must be rendered now. One outside the viewport is rendered only once, for printing. */
const needsRender = (plot, chart) =>
  chart.isStale && (chart.isVisible || !plot.data) && plot.clientWidth && !plot._dragging;

/** Renders the stale charts, and yields to the event loop after each to keep the page responsive. */
async function renderStaleCharts() {
  if (isRendering) return;
  isRendering = true;
  try {
    await loadPlotly();
    while ([...charts].some(([plot, chart]) => needsRender(plot, chart))) {
      for (const [plot, chart] of charts) {
        if (!needsRender(plot, chart)) continue;
        await renderChart(plot, chart);
        await new Promise((resolve) => setTimeout(resolve));
      }
    }
  } finally {
    isRendering = false;
  }
}

function invalidateCharts(plots = [...charts.keys()]) {
  for (const plot of plots) charts.get(plot).isStale = true;
  if (plots.length) renderStaleCharts();
}

const resizeObserver = new ResizeObserver((entries) => {
  invalidateCharts(entries.map(({ target }) => target).filter((plot) => charts.has(plot)));
});
const visibilityObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (charts.has(target)) charts.get(target).isVisible = isIntersecting;
    }
    renderStaleCharts();
  },
  { rootMargin: "100px" },
);

function purgeDetachedCharts() {
  for (const plot of charts.keys()) {
    if (plot.isConnected) continue;
    resizeObserver.unobserve(plot);
    visibilityObserver.unobserve(plot);
    if (plot.data) Plotly.purge(plot);
    charts.delete(plot);
  }
}

/** Shows a figure in a `.chart` card, or updates it. A click on a point bubbles as a "chartclick" event. */
export function drawChart(card, figure) {
  const plot = card.querySelector(".plot");
  if (!charts.has(plot)) {
    purgeDetachedCharts();
    charts.set(plot, { isVisible: false });
    resizeObserver.observe(plot);
    visibilityObserver.observe(plot);
  }
  charts.get(plot).figure = figure;
  invalidateCharts([plot]);
}

function drawEmbeddedCharts() {
  for (const card of document.querySelectorAll(".chart[data-figure]")) {
    if (!charts.has(card.querySelector(".plot"))) drawChart(card, readPageData(card.dataset.figure));
  }
}

async function downloadChart(card, format) {
  const plot = card.querySelector(".plot");
  if (!plot.data) return;
  const { figure } = charts.get(plot);
  const title = card.querySelector("h2, h3").textContent.trim();
  const blob =
    format === "csv"
      ? createCsvBlob(listFigureRows(figure))
      : await exportChartImage(plot, figure, { title, format, ...getViewOptions(plot) });
  downloadBlob(blob, `${title.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}.${format}`);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest(".chart [data-download]");
  if (button) downloadChart(button.closest(".chart"), button.dataset.download);
});
document.addEventListener("input", ({ target }) => {
  if (!target.matches("[data-smoothing]")) return;
  smoothingStrength = Number(target.value);
  invalidateCharts();
});
document.addEventListener("themechange", () => invalidateCharts());
document.addEventListener("highlightchange", () => invalidateCharts());
document.addEventListener("htmx:afterSettle", drawEmbeddedCharts);
drawEmbeddedCharts();
