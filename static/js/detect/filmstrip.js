// The thumbnails of the uploaded images on the Detect page.
import { createElement } from "../common/dom.js";
import { clamp } from "../common/geometry.js";

const SCROLL_MARGIN_PX = 8;

export class Filmstrip {
  #container;
  #settings;
  #buttons = new Map(); // upload -> button
  #pendingScenes = new WeakMap(); // button -> scene
  #thumbnailObserver;

  constructor(container, settings) {
    this.#container = container;
    this.#settings = settings;
    // A thumbnail makes the browser decode the full image, so it is rendered only when it is scrolled into view.
    this.#thumbnailObserver = new IntersectionObserver(
      (entries) => {
        for (const { target, isIntersecting } of entries) {
          if (isIntersecting) this.#renderThumbnail(target);
        }
      },
      { root: container },
    );
  }

  addUpload(upload, onClick) {
    const attributes = { type: "button", title: upload.file.name, "aria-label": upload.file.name };
    const button = createElement("button", attributes, createElement("span", { class: "muted" }, "Waiting"));
    button.addEventListener("click", onClick);
    this.#buttons.set(upload, button);
    this.#container.append(button);
  }

  removeUpload(upload) {
    this.#buttons.get(upload)?.remove();
    this.#buttons.delete(upload);
  }

  /** Sets the thumbnail of `upload`. A `scene` of null marks it as failed. */
  setScene(upload, scene) {
    const button = this.#buttons.get(upload);
    if (!button) return;
    this.#pendingScenes.set(button, scene);
    this.#thumbnailObserver.observe(button);
  }

  /** Marks `currentUpload` and scrolls to it. scrollIntoView is unsuitable, as it would also scroll the page. */
  setCurrent(currentUpload) {
    for (const [upload, button] of this.#buttons) button.ariaCurrent = upload === currentUpload;
    if (!this.#buttons.has(currentUpload)) return;
    const { offsetTop, offsetHeight } = this.#buttons.get(currentUpload);
    const minScrollTop = offsetTop + offsetHeight + SCROLL_MARGIN_PX - this.#container.clientHeight;
    this.#container.scrollTop = clamp(this.#container.scrollTop, minScrollTop, offsetTop - SCROLL_MARGIN_PX);
  }

  #renderThumbnail(button) {
    this.#thumbnailObserver.unobserve(button);
    const scene = this.#pendingScenes.get(button);
    if (!scene) return button.replaceChildren("Failed");
    const thumbnail = Object.assign(createElement("box-viewer", { still: "" }), { settings: this.#settings });
    button.replaceChildren(thumbnail);
    thumbnail.showScene({ ...scene, layers: [] });
  }
}
