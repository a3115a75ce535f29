// Draws, moves and resizes boxes on a <box-viewer>. Clicks, Space-drags and two-finger gestures go to the viewer.
import { hasArea, moveEdges } from "../common/geometry.js";

const HIT_TOLERANCE_PX = { mouse: 7, pen: 9, touch: 16 };
const DRAG_THRESHOLD_PX = 4;
const HANDLE_SIZE_PX = 7;
// An edge mask has a 1 for each of [left, top, right, bottom] that a drag moves.
export const ALL_EDGES = [1, 1, 1, 1];
export const BOTTOM_RIGHT_EDGES = [0, 0, 1, 1];

function getCursor(edgeMask) {
  if (!edgeMask) return "crosshair";
  if (edgeMask === ALL_EDGES) return "move";
  const [left, top, right, bottom] = edgeMask;
  if (!top && !bottom) return "ew-resize";
  if (!left && !right) return "ns-resize";
  return left === top ? "nwse-resize" : "nesw-resize";
}

/** Returns the mask of the edges of `box` within `tolerance` of `point`: ALL_EDGES inside the box, null outside. */
function hitTestEdges(box, point, tolerance) {
  const inwardDistances = box.map((edge, side) => (point[side % 2] - edge) * (side < 2 ? 1 : -1));
  if (inwardDistances.some((distance) => distance < -tolerance)) return null;
  // The tolerance is at most a quarter of the side, so that a small box can still be moved by its centre.
  const edgeMask = inwardDistances.map((distance, side) => {
    const sideLength = box[(side % 2) + 2] - box[side % 2];
    return Number(distance < Math.min(tolerance, sideLength / 4));
  });
  return edgeMask.some(Boolean) ? edgeMask : ALL_EDGES;
}

function drawCrosshair(context, [x, y], { width, height }) {
  context.fillStyle = "rgb(0 0 0 / 30%)";
  context.fillRect(x + 1, 0, 1, height);
  context.fillRect(0, y + 1, width, 1);
  context.fillStyle = "rgb(255 255 255 / 70%)";
  context.fillRect(x, 0, 1, height);
  context.fillRect(0, y, width, 1);
}

function drawNewBox(context, [x1, y1, x2, y2], color) {
  Object.assign(context, { fillStyle: color, strokeStyle: color, lineWidth: 2, globalAlpha: 0.16 });
  context.fillRect(x1, y1, x2 - x1, y2 - y1);
  context.globalAlpha = 1;
  context.strokeRect(x1, y1, x2 - x1, y2 - y1);
}

function drawHandles(context, [x1, y1, x2, y2]) {
  Object.assign(context, { fillStyle: "#ffffff", strokeStyle: "#161a23", lineWidth: 1 });
  const listPositions = (start, end) =>
    end - start > 5 * HANDLE_SIZE_PX ? [start, Math.round((start + end) / 2), end] : [start, end];
  for (const x of listPositions(x1, x2)) {
    for (const y of listPositions(y1, y2)) {
      const isCenter = ![x1, x2].includes(x) && ![y1, y2].includes(y);
      if (isCenter) continue;
      const rect = [x - HANDLE_SIZE_PX / 2, y - HANDLE_SIZE_PX / 2, HANDLE_SIZE_PX, HANDLE_SIZE_PX];
      context.fillRect(...rect);
      context.strokeRect(...rect);
    }
  }
}

export class BoxTool {
  #viewer;
  #canvas;
  #callbacks;
  #drag = null; // {item, startPoint, edgeMask, startBox, box}. `box` is null until the drag threshold is exceeded.
  #crosshairPoint = null;
  #isPanning = false;

  /**
   * `callbacks.onCommit(item, box)` receives the viewer item that was dragged, or null for a new box.
   * `callbacks.getColor()` returns the colour of a new box.
   */
  constructor(viewer, callbacks) {
    this.#viewer = viewer;
    this.#canvas = viewer.querySelector("canvas");
    this.#callbacks = callbacks;
    this.#canvas.addEventListener("pointerdown", (event) => this.#startDrag(event));
    viewer.addEventListener("pointermove", (event) => this.#handlePointerMove(event), { capture: true });
    viewer.addEventListener("pointerup", () => this.#commitDrag());
    viewer.addEventListener("pointercancel", () => this.#cancelDrag());
    viewer.addEventListener("pointerleave", () => {
      this.#crosshairPoint = null;
      viewer.requestDraw();
    });
    viewer.addEventListener("draw", ({ detail }) => this.#drawOverlay(detail));
    for (const type of ["keydown", "keyup"]) document.addEventListener(type, (event) => this.#handleKey(event));
    addEventListener("blur", () => {
      this.#isPanning = false;
    });
  }

  get isDragging() {
    return Boolean(this.#drag?.box);
  }

  #getImagePoint(event) {
    const { left, top } = this.#viewer.getBoundingClientRect();
    return this.#viewer.toImagePoint([event.clientX - left, event.clientY - top]);
  }

  /** Returns the edge mask of the selected box at the pointer, or null if a drag would draw a new box. */
  #findEdgeMask(event) {
    const { selected, view } = this.#viewer;
    if (!selected || event.shiftKey) return null;
    const tolerance = (HIT_TOLERANCE_PX[event.pointerType] ?? HIT_TOLERANCE_PX.mouse) / view.scale;
    return hitTestEdges(selected.box, this.#getImagePoint(event), tolerance);
  }

  #startDrag(event) {
    if (!event.isPrimary) return this.#cancelDrag();
    if (event.button !== 0 || this.#isPanning) return;
    const edgeMask = this.#findEdgeMask(event);
    const startPoint = this.#getImagePoint(event);
    const item = edgeMask && this.#viewer.selected;
    const startBox = item?.box ?? [...startPoint, ...startPoint];
    this.#drag = { item, startPoint, edgeMask: edgeMask ?? BOTTOM_RIGHT_EDGES, startBox, box: null };
  }

  #handlePointerMove(event) {
    const viewer = this.#viewer;
    const drag = this.#drag;
    const point = this.#getImagePoint(event);
    const hasCrosshair = event.target === this.#canvas && event.pointerType !== "touch" && !this.#isPanning;
    this.#crosshairPoint = hasCrosshair && !drag?.item ? point : null;
    viewer.requestDraw();
    if (!drag) {
      const edgeMask = this.#findEdgeMask(event);
      if (edgeMask) this.#crosshairPoint = null;
      viewer.style.setProperty("--cursor", this.#isPanning ? "grab" : getCursor(edgeMask));
      return;
    }
    event.stopPropagation(); // Prevents the viewer from panning.
    const offset = point.map((value, axis) => value - drag.startPoint[axis]);
    if (!drag.box && Math.hypot(...offset) * viewer.view.scale < DRAG_THRESHOLD_PX) return;
    drag.box = moveEdges(drag.startBox, drag.edgeMask, offset, viewer.scene);
    if (drag.item) drag.item.box = drag.box;
  }

  #commitDrag() {
    const { item, box } = this.#drag ?? {};
    this.#cancelDrag();
    if (box && hasArea(box)) this.#callbacks.onCommit(item, box);
  }

  #cancelDrag() {
    if (this.#drag?.item) this.#drag.item.box = this.#drag.startBox;
    this.#drag = null;
    this.#viewer.requestDraw();
  }

  #handleKey(event) {
    if (event.key === "Escape") this.#cancelDrag();
    const isPressed = event.type === "keydown";
    if (event.key !== " " || (isPressed && event.target.closest("input, select, button, a"))) return;
    this.#isPanning = isPressed;
    this.#viewer.style.setProperty("--cursor", isPressed ? "grab" : "crosshair");
    if (isPressed) event.preventDefault();
  }

  #drawOverlay({ context, view }) {
    const toCanvas = (coordinates) =>
      coordinates.map((value, index) => Math.round(value * view.scale + (index % 2 ? view.y : view.x)));
    context.setLineDash([]);
    if (this.#crosshairPoint) drawCrosshair(context, toCanvas(this.#crosshairPoint), view);
    if (this.isDragging && !this.#drag.item) drawNewBox(context, toCanvas(this.#drag.box), this.#callbacks.getColor());
    else if (this.#viewer.selected) drawHandles(context, toCanvas(this.#viewer.selected.box));
  }
}
