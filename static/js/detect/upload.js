// One image on the Detect page, or the camera. Images stay in the browser: the server stores none of them.
import { createElement } from "../common/dom.js";
import { isJpeg, postFile } from "./requests.js";

// This is below any useful threshold, so the score slider filters locally without another request.
// It must not be lower: below 0.01 the server returns a box for each class of an object.
export const REQUEST_MIN_SCORE = 0.01;

export class Upload {
  result = null;
  layers = null;
  errorMessage = null;
  elapsedMs = 0;
  tileOverride = null; // A tile size for this image alone, which takes precedence over the page's setting.
  isLoadingLayers = false;
  #urls;
  #src = null;
  #fullSrc = null;
  #generation = 0;

  /** Takes either `file`, or a `camera` whose frames the caller assigns to `file`. */
  constructor(urls, { file = null, camera = null }) {
    this.#urls = urls;
    this.file = file;
    this.camera = camera;
  }

  /** The scene for a <box-viewer>, or null if there is no result to show. */
  get scene() {
    if (!this.result || this.errorMessage) return null;
    return {
      width: this.result.width,
      height: this.result.height,
      boxes: this.result.detections,
      layers: this.layers ?? [],
      src: this.#src ?? undefined,
      full: this.camera ? null : () => this.#fetchFullImage(),
      media: this.camera?.video,
      alt: this.file.name,
    };
  }

  /** Discards the result, and any response to a request that is still in flight. */
  clearResult() {
    this.#generation++;
    this.result = null;
    this.layers = null;
    this.errorMessage = null;
  }

  /**
   * Requests detections, and also layers if `withLayers`. `defaultTile` is "" for the model's own tile size.
   * `preload` makes the browser decode the image while the server processes it.
   */
  async detectObjects({ defaultTile, withLayers = false, preload = false }) {
    const generation = this.#generation;
    const startTime = performance.now();
    if (!this.#src && !this.camera && (await isJpeg(this.file))) {
      this.#src = URL.createObjectURL(this.file);
      if (preload) this.preloadedImage = createElement("img", { src: this.#src });
    }
    // For a format other than JPEG, the server returns the decoded image as `preview`.
    const query = { min_score: REQUEST_MIN_SCORE, preview: !this.#src && !this.camera };
    const tile = this.tileOverride ?? defaultTile;
    if (tile !== "") query.tile = tile;
    const response = await postFile(
      withLayers ? this.#urls.upload_layers : this.#urls.detect,
      "image",
      this.file,
      query,
    );
    const { preview, layers, ...result } = await response.json();
    if (generation !== this.#generation) return;
    // Layers are computed with PyTorch, whose boxes can differ slightly from those of the default runtime.
    if (!withLayers || this.camera || !this.result) {
      this.result = result;
      this.elapsedMs = performance.now() - startTime;
    }
    this.layers = layers;
    this.errorMessage = null;
    this.#src ??= preview;
  }

  releaseResources() {
    this.clearResult();
    for (const url of [this.#src, this.#fullSrc]) URL.revokeObjectURL(url);
  }

  async #fetchFullImage() {
    if (!this.#fullSrc) {
      const response = await postFile(this.#urls.full_picture, "image", this.file);
      this.#fullSrc = URL.createObjectURL(await response.blob());
    }
    return this.#fullSrc;
  }
}
