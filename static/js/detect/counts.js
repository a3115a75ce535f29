// The counts page of a tracked video: draws the counting line, and links the charts to the player's time.
import { drawChart } from "../charts/charts.js";
import { getCssValue, getElement, readPageData } from "../common/dom.js";

const MIN_DRAG_PX = 8;

const player = getElement("player");
const overlay = getElement("line-overlay");
const form = getElement("line-form");
const drawButton = getElement("draw-line");
const lineInput = form.elements.line;
const { width, height } = overlay.viewBox.baseVal;

let dragStart = null; // The pointerdown event of the current drag.

/** Shows the line "x1,y1,x2,y2", or none if `text` is not one. */
function renderLine(text) {
  const values = text.split(",").map(Number);
  const isValid = values.length === 4 && values.every(Number.isFinite);
  const outline = isValid ? `M${values[0]} ${values[1]}L${values[2]} ${values[3]}` : "";
  for (const path of overlay.children) path.setAttribute("d", outline);
}

/** Returns the position of a pointer event in pixels of the video, clamped to the frame. */
function getVideoPoint({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(overlay.getScreenCTM().inverse());
  return [Math.min(Math.max(x, 0), width), Math.min(Math.max(y, 0), height)].map(Math.round);
}

const formatDraggedLine = (event) => [...getVideoPoint(dragStart), ...getVideoPoint(event)].join(",");

function setDrawing(isDrawing) {
  dragStart = null;
  overlay.classList.toggle("drawing", isDrawing);
  drawButton.ariaPressed = isDrawing;
  drawButton.textContent = isDrawing ? "Drag across the video" : "Draw a line";
  renderLine(lineInput.value);
}

function submitLine(text) {
  lineInput.value = text;
  setDrawing(false);
  form.requestSubmit();
}

/** Marks the player's time on each chart. */
function drawPlayhead() {
  const line = { color: getCssValue("--line-strong"), width: 2 };
  for (const card of document.querySelectorAll("#charts .chart")) {
    const figure = readPageData(card.dataset.figure);
    const time = Math.min(player.currentTime, figure.steps.at(-1));
    figure.layout.shapes = [{ type: "line", x0: time, x1: time, yref: "paper", y0: 0, y1: 1, line }];
    drawChart(card, figure);
  }
}

drawButton.addEventListener("click", () => {
  setDrawing(!overlay.classList.contains("drawing"));
  player.scrollIntoView({ block: "nearest" });
});
getElement("clear-line").addEventListener("click", () => submitLine(""));
lineInput.addEventListener("input", () => renderLine(lineInput.value));
overlay.addEventListener("pointerdown", (event) => {
  dragStart = event;
  overlay.setPointerCapture(event.pointerId);
});
overlay.addEventListener("pointermove", (event) => dragStart && renderLine(formatDraggedLine(event)));
overlay.addEventListener("pointerup", (event) => {
  if (!dragStart) return;
  const distance = Math.hypot(event.clientX - dragStart.clientX, event.clientY - dragStart.clientY);
  if (distance < MIN_DRAG_PX) setDrawing(true);
  else submitLine(formatDraggedLine(event));
});
overlay.addEventListener("pointercancel", () => setDrawing(false));
document.addEventListener("keydown", ({ key }) => key === "Escape" && setDrawing(false));
document.addEventListener("chartclick", ({ detail: point }) => {
  player.currentTime = point.x;
  player.scrollIntoView({ block: "nearest" });
});
document.addEventListener("htmx:afterSettle", drawPlayhead);
player.addEventListener("timeupdate", drawPlayhead);
renderLine(lineInput.value);
