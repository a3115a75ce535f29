// <box-viewer> shows an image with boxes and layers drawn over it.
//
// Set its scene with viewer.showScene(scene), or as JSON in the data-scene attribute:
//   width, height  The size of the original image. All box coordinates are in its pixels.
//   src            The image URL, which may be a thumbnail. A <video> in `media` replaces it.
//   full           The URL of the full-size image, or an async function that returns it. It is loaded on zoom.
//   alt            The alternative text.
//   layers         See draw-layers.js.
//   boxes          Items of {box: [x1, y1, x2, y2]}. Optional fields: label, score, predictor, verdict, dashed, color,
//                  text (the caption), weight (line width), inert (not selectable), hideCaption (except on hover).
//
// The `still` attribute disables zoom and captions, for thumbnails. The `captions` attribute enables those again.
// Viewers with the same `zoom-group` attribute zoom and pan together.
// Events: "boxselect" with the item or null, and "draw" with {context, view} after each repaint.
import { createElement } from "../common/dom.js";
import { clamp, computeArea } from "../common/geometry.js";
import { getHighlightedPredictor, toggleHighlight } from "../common/predictors.js";
import { drawBoxes, formatCaption } from "./draw-boxes.js";
import { drawLayer } from "./draw-layers.js";
import { addGestures } from "./gestures.js";
import { ViewSettings } from "./settings.js";

export { ViewSettings };

const MAX_ZOOM = 32;
// A large image may exceed MAX_ZOOM, until one image pixel covers this many CSS pixels.
const MAX_SCALE = 8;
// The fraction of the viewer's side that a box covers after zoomTo.
const ZOOMED_BOX_FRACTION = 0.4;
const MAX_EXPORT_SIDE_PX = 8192;
const ZOOM_BUTTONS = [
  { title: "Zoom in", text: "+", factor: 1.5 },
  { title: "Zoom out", text: "−", factor: 1 / 1.5 },
  { title: "Fit the image", text: "Fit", factor: 0 },
];

const connectedViewers = new Set();
const resizeObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) target.draw();
});
document.addEventListener("highlightchange", () => {
  for (const viewer of connectedViewers) viewer.requestDraw();
});

export class BoxViewer extends HTMLElement {
  zoom = 1;
  selected = null;
  scene = { width: 4, height: 3, boxes: [], layers: [] };
  #center = [0.5, 0.5]; // The image point at the viewer's centre, as fractions of the image size.
  #hovered = null;
  #settings = new ViewSettings();
  #image = createElement("img", { alt: "", draggable: false });
  #media = this.#image;
  #canvas = createElement("canvas");
  #status = createElement("span", { class: "visually-hidden", role: "status" });
  #animationFrameId = 0;
  #fullImageSource = null;

  connectedCallback() {
    if (!this.#canvas.parentNode) this.#buildChildren();
    connectedViewers.add(this);
    resizeObserver.observe(this);
    this.#settings.addEventListener("change", this.requestDraw);
  }

  disconnectedCallback() {
    connectedViewers.delete(this);
    resizeObserver.unobserve(this);
    this.#settings.removeEventListener("change", this.requestDraw);
  }

  #buildChildren() {
    this.replaceChildren(this.#media, this.#canvas);
    this.#image.addEventListener("error", () => this.classList.add("viewer-broken"));
    this.#image.addEventListener("load", () => {
      this.classList.remove("viewer-broken");
      if (this.#fullImageSource) this.requestDraw();
    });
    if (this.hasAttribute("still")) this.#image.loading = "lazy";
    else this.#enableInteraction();
    if (this.dataset.scene) {
      const scene = JSON.parse(this.dataset.scene);
      if (scene.classes) this.#settings.update({ classes: scene.classes });
      this.showScene(scene);
    }
  }

  #enableInteraction() {
    const buttons = ZOOM_BUTTONS.map(({ title, text, factor }) => {
      const button = createElement("button", { type: "button", title, "aria-label": title }, text);
      button.addEventListener("click", () => this.zoomBy(factor));
      return button;
    });
    this.append(createElement("div", { class: "viewer-zoom" }, ...buttons), this.#status);
    this.tabIndex = 0;
    this.role = "group";
    this.ariaLabel ??= "Image with boxes. + and - zoom, arrows pan, [ and ] step through the boxes.";
    addGestures(this, this.#canvas);
  }

  get settings() {
    return this.#settings;
  }

  set settings(settings) {
    this.#settings.removeEventListener("change", this.requestDraw);
    this.#settings = settings;
    if (this.isConnected) settings.addEventListener("change", this.requestDraw);
    this.requestDraw();
  }

  /** Shows a scene. Zoom and selection are reset only if its image differs from the current one. */
  showScene({ src, full = null, media = this.#image, alt = "", boxes = [], layers = [], width, height }) {
    if (src !== this.scene.src || media !== this.#media) {
      this.zoom = 1;
      this.selected = null;
      this.#center = [0.5, 0.5];
      this.#hovered = null;
      if (media !== this.#media) this.#media.replaceWith(media);
      if (src) media.src = src;
      this.#media = media;
      this.#fullImageSource = full;
    }
    this.#image.alt = alt;
    this.style.setProperty("--image-ratio", `${width} / ${height}`);
    this.updateScene({ src, width, height, boxes, layers });
  }

  /** Replaces `boxes`, `layers` or both, and keeps the image. */
  updateScene(changes) {
    this.scene = { ...this.scene, ...changes };
    this.requestDraw();
  }

  get visibleBoxes() {
    return this.scene.boxes.filter((item) => this.#settings.isVisible(item));
  }

  /** The transform from image pixels to element pixels: x * scale + view.x. `size` is the scaled image size. */
  get view() {
    const { clientWidth: width, clientHeight: height } = this;
    const scale = Math.min(width / this.scene.width, height / this.scene.height) * this.zoom;
    const size = [this.scene.width * scale, this.scene.height * scale];
    const [x, y] = [width, height].map((viewportSide, axis) => {
      const margin = Math.min(0.5, viewportSide / 2 / size[axis]) || 0.5;
      this.#center[axis] = clamp(this.#center[axis], margin, 1 - margin);
      return viewportSide / 2 - this.#center[axis] * size[axis];
    });
    const strokeScale = this.hasAttribute("still") ? Math.min(1, 0.3 + width / 400) : 1;
    return { x, y, scale, width, height, size, strokeScale };
  }

  /** Zooms about a point in element pixels, by default the centre. A `factor` of 0 fits the image. */
  zoomBy(factor, [x, y] = [this.clientWidth / 2, this.clientHeight / 2]) {
    const view = this.view;
    const previousZoom = this.zoom;
    this.zoom = clamp(previousZoom * factor, 1, Math.max(MAX_ZOOM, (MAX_SCALE * previousZoom) / view.scale));
    const shift = 1 - previousZoom / this.zoom;
    this.#center[0] += ((x - view.width / 2) / view.size[0]) * shift;
    this.#center[1] += ((y - view.height / 2) / view.size[1]) * shift;
    this.#publishView();
  }

  /** Centres the view on a box and zooms to it. */
  zoomTo([x1, y1, x2, y2]) {
    const { width, height, scale } = this.view;
    if (!scale) return;
    this.zoomBy((ZOOMED_BOX_FRACTION * Math.min(width / (x2 - x1), height / (y2 - y1))) / scale);
    this.#center = [(x1 + x2) / 2 / this.scene.width, (y1 + y2) / 2 / this.scene.height];
    this.#publishView();
  }

  /** Converts a point from element pixels to image pixels. */
  toImagePoint([left, top]) {
    const { x, y, scale } = this.view;
    return [(left - x) / scale, (top - y) / scale];
  }

  panBy(x, y) {
    const { size } = this.view;
    this.#center = [this.#center[0] - x / size[0], this.#center[1] - y / size[1]];
    this.#publishView();
  }

  /** Redraws after a zoom or pan, and applies it to the other viewers of this one's zoom group. */
  #publishView() {
    this.requestDraw();
    const group = this.getAttribute("zoom-group");
    for (const viewer of group ? connectedViewers : []) {
      if (viewer === this || viewer.getAttribute("zoom-group") !== group) continue;
      viewer.zoom = this.zoom;
      viewer.#center = [...this.#center];
      viewer.requestDraw();
    }
  }

  /** Returns the smallest selectable box at a point in element pixels, so that nested boxes are reachable. */
  findBoxAt(point) {
    const [x, y] = this.toImagePoint(point);
    const hits = this.visibleBoxes.filter(
      ({ box, inert }) => !inert && x >= box[0] && x <= box[2] && y >= box[1] && y <= box[3],
    );
    return hits.sort((a, b) => computeArea(a.box) - computeArea(b.box))[0] ?? null;
  }

  setHovered(item) {
    if (item === this.#hovered) return;
    this.#hovered = item;
    this.classList.toggle("viewer-over-box", Boolean(item));
    this.requestDraw();
  }

  selectBox(item) {
    this.selected = item;
    this.#status.textContent = item ? formatCaption(item) : "";
    if (this.#settings.colorBy === "predictor" && item?.predictor != null) toggleHighlight(item.predictor);
    this.dispatchEvent(new CustomEvent("boxselect", { detail: item, bubbles: true }));
    this.requestDraw();
  }

  /** Selects the next (`step` 1) or previous (`step` -1) selectable box, and wraps around. */
  selectNextBox(step) {
    const items = this.visibleBoxes.filter((item) => !item.inert);
    const index = items.indexOf(this.selected);
    if (items.length) this.selectBox(items.at(index < 0 && step < 0 ? -1 : (index + step) % items.length));
  }

  requestDraw = () => {
    this.#animationFrameId ||= requestAnimationFrame(() => this.draw());
  };

  draw() {
    cancelAnimationFrame(this.#animationFrameId);
    this.#animationFrameId = 0;
    if (!this.clientWidth) return;
    const view = this.view;
    const [left, top, width, height] = [view.x, view.y, ...view.size].map((pixels) => `${pixels}px`);
    Object.assign(this.#media.style, { left, top, width, height });
    this.classList.toggle("viewer-zoomed", this.zoom > 1);

    const context = this.#resetCanvas(view);
    this.#drawScene(context, view, [this.#hovered, this.selected].filter(Boolean));
    this.dispatchEvent(new CustomEvent("draw", { detail: { context, view } }));

    const { complete, naturalWidth } = this.#image;
    if (this.zoom > 1 && complete && naturalWidth < view.size[0] * devicePixelRatio) this.#loadFullImage();
  }

  /** Clears the canvas, sizes it in device pixels, and returns a context that draws in CSS pixels. */
  #resetCanvas(view) {
    const [width, height] = [view.width, view.height].map((side) => Math.round(side * devicePixelRatio));
    const context = this.#canvas.getContext("2d");
    if (this.#canvas.width === width && this.#canvas.height === height) context.reset();
    else Object.assign(this.#canvas, { width, height });
    context.scale(devicePixelRatio, devicePixelRatio);
    return context;
  }

  /** Replaces the thumbnail with the full-size image once that is decoded. On failure the thumbnail remains. */
  async #loadFullImage() {
    const source = this.#fullImageSource;
    const { src, width } = this.scene;
    this.#fullImageSource = null;
    if (!source || this.#image.naturalWidth >= width) return;
    try {
      const fullImage = createElement("img", { src: typeof source === "string" ? source : await source() });
      await fullImage.decode();
      if (this.scene.src === src) this.#image.src = fullImage.src;
    } catch (error) {
      console.warn(error);
    }
  }

  #drawScene(context, view, activeItems) {
    const settings = this.#settings;
    const highlight = getHighlightedPredictor();
    for (const layer of this.scene.layers) {
      const isDisabled = layer.name && settings.layers && !settings.layers.includes(layer.name);
      if (!isDisabled) drawLayer(context, layer, view, { ...this.scene, highlight });
    }
    const items = this.visibleBoxes;
    const showCaptions = settings.showCaptions && (!this.hasAttribute("still") || this.hasAttribute("captions"));
    drawBoxes(context, items, view, { settings, highlight, activeItems, showCaptions });
    this.dataset.drawn = items.length;
  }

  /**
   * Renders the full image with its overlays, and returns it as an image file. Captions have the size relative to the
   * image that they have in the fitted view, so the same ones fit. An image smaller than that view is enlarged to it.
   */
  async toBlob(type = "image/png") {
    await this.#loadFullImage();
    const longerSide = Math.max(this.scene.width, this.scene.height);
    const fittedScale = this.view.scale / this.zoom || 1;
    const scale = Math.min(Math.max(1, fittedScale), MAX_EXPORT_SIDE_PX / longerSide);
    const [width, height] = [this.scene.width, this.scene.height].map((side) => Math.round(side * scale));
    const canvas = createElement("canvas", { width, height });
    const context = canvas.getContext("2d");
    context.drawImage(this.#media, 0, 0, width, height);
    const strokeScale = scale / fittedScale;
    this.#drawScene(context, { x: 0, y: 0, scale, width, height, strokeScale }, []);
    return new Promise((resolve) => canvas.toBlob(resolve, type, 0.92));
  }
}

customElements.define("box-viewer", BoxViewer);
