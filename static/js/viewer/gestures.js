// Mouse, touch and keyboard input of a zoomable viewer.
import { clamp } from "../common/geometry.js";

const DRAG_THRESHOLD_PX = 5;
const PAN_STEP_PX = 60;
const PAN_DIRECTION_BY_KEY = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOM_FACTOR_BY_KEY = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 };
const SELECTION_STEP_BY_KEY = { "]": 1, "[": -1 };

const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

export function addGestures(viewer, canvas) {
  const pointerPositions = new Map(); // pointerId -> [x, y] of each pressed pointer
  let dragDistance = 0;

  function getPosition(event) {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    if (!pointerPositions.size) dragDistance = 0;
    pointerPositions.set(event.pointerId, getPosition(event));
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const previous = pointerPositions.get(event.pointerId);
    const current = getPosition(event);
    if (!previous) return viewer.setHovered(viewer.findBoxAt(current));
    const pinchAnchor = [...pointerPositions].find(([id]) => id !== event.pointerId)?.[1];
    pointerPositions.set(event.pointerId, current);
    dragDistance += computeDistance(previous, current);
    if (pinchAnchor) {
      const factor = computeDistance(current, pinchAnchor) / Math.max(computeDistance(previous, pinchAnchor), 1);
      viewer.zoomBy(factor, pinchAnchor);
    } else {
      viewer.panBy(current[0] - previous[0], current[1] - previous[1]);
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    const wasPressed = pointerPositions.delete(event.pointerId);
    if (wasPressed && dragDistance < DRAG_THRESHOLD_PX) viewer.selectBox(viewer.findBoxAt(getPosition(event)));
  });
  canvas.addEventListener("pointercancel", (event) => pointerPositions.delete(event.pointerId));
  canvas.addEventListener("pointerleave", () => viewer.setHovered(null));
  canvas.addEventListener("dblclick", (event) => viewer.zoomBy(viewer.zoom > 1 ? 0 : 3, getPosition(event)));
  canvas.addEventListener(
    "wheel",
    (event) => {
      // Without a modifier key, the wheel scrolls the page unless the viewer has focus.
      if (!event.ctrlKey && !event.metaKey && !viewer.matches(":focus-within")) return;
      event.preventDefault();
      viewer.zoomBy(Math.exp(-clamp(event.deltaY, -40, 40) / 150), getPosition(event));
    },
    { passive: false },
  );

  viewer.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { key } = event;
    // At zoom 1 the arrow keys propagate to the page, which may use them to switch images.
    const isPanKey = key in PAN_DIRECTION_BY_KEY && viewer.zoom > 1;
    if (key in ZOOM_FACTOR_BY_KEY) viewer.zoomBy(ZOOM_FACTOR_BY_KEY[key]);
    else if (key in SELECTION_STEP_BY_KEY) viewer.selectNextBox(SELECTION_STEP_BY_KEY[key]);
    else if (isPanKey) viewer.panBy(...PAN_DIRECTION_BY_KEY[key].map((sign) => sign * PAN_STEP_PX));
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
}
