// The order of images in the editor, and a cache of their stores. Upcoming images are prefetched.
import { createElement } from "../common/dom.js";
import { sleep } from "../common/http.js";
import { AnnotationStore, listUnsavedImages } from "./annotation-store.js";

const PREFETCH_COUNT = 3;
// On a single machine, inference for the next images would compete for the CPU with painting the current one.
const PREFETCH_DELAY_MS = 100;
const PREVIEW_SIDE_STEP_PX = 400;
const STORE_CACHE_SIZE = 100;

/** Dispatches "change" when a store or `counts` has changed, and forwards the stores' "rename" events. */
export class ImageQueue extends EventTarget {
  counts = null; // {labelled, unlabelled}
  #api;
  #dataset;
  #suggestionCache;
  #previewSide;
  #storePromises = new Map(); // image index -> promise of its AnnotationStore
  #stores = new Map(); // image index -> AnnotationStore, once loaded
  #upcoming = null; // {store, promise}: the unlabelled images after that store's image
  #currentStore = null;
  #preloadedImages = []; // These references keep the images in the browser's memory cache.
  #latestRequestId = 0;

  /** `viewerSide` is in device pixels. Images load at about that size; the viewer loads the full size on zoom. */
  constructor(api, dataset, suggestionCache, viewerSide) {
    super();
    this.#api = api;
    this.#dataset = dataset;
    this.#suggestionCache = suggestionCache;
    this.#previewSide = Math.ceil(viewerSide / PREVIEW_SIDE_STEP_PX) * PREVIEW_SIDE_STEP_PX;
    for (const index of listUnsavedImages(dataset.key)) this.loadStore(index).catch(console.warn);
  }

  get unsavedStores() {
    return [...this.#stores.values()].filter((store) => !store.isSaved);
  }

  getImageUrls(index) {
    const url = `${this.#dataset.pictures}/${index}?v=${this.#dataset.tag}`;
    return { src: `${url}&size=${this.#previewSide}`, full: `${url}&size=${this.#dataset.fullSide}` };
  }

  getCachedStore(index) {
    return this.#stores.get(index);
  }

  loadStore(index) {
    if (!this.#storePromises.has(index)) {
      const promise = AnnotationStore.load(this.#api, this.#dataset.key, index).then((store) =>
        this.#cacheStore(store),
      );
      promise.catch(() => this.#storePromises.delete(index));
      this.#storePromises.set(index, promise);
    }
    return this.#storePromises.get(index);
  }

  /** Saves all stores, and throws if any of them still has unsaved changes. */
  async saveAll() {
    await Promise.all(this.unsavedStores.map((store) => store.saveLabels()));
    const [unsavedStore] = this.unsavedStores;
    if (unsavedStore) throw new Error(`The labels of ${unsavedStore.file} are not saved yet.`);
  }

  /** Clears all caches, after a change that affects the labels of every image. */
  clearCaches() {
    this.#stores.clear();
    this.#storePromises.clear();
    this.#upcoming = null;
    this.#suggestionCache.clearEntries();
  }

  /** Returns the indices that follow `store`: the next unlabelled images if it was unlabelled, else its neighbour. */
  async listNextImages(store) {
    if (this.#upcoming?.store !== store) {
      this.#upcoming = { store, promise: this.#fetchQueue(store.index, store.wasUnlabelled) };
      this.#upcoming.promise.catch(() => {
        this.#upcoming = null;
      });
    }
    const unlabelledImages = await this.#upcoming.promise;
    if (!store.wasUnlabelled) return store.index + 1 < this.#dataset.images ? [store.index + 1] : [];
    return unlabelledImages.filter((index) => {
      const { labelled, excluded } = this.#stores.get(index)?.labels ?? {};
      return !labelled && !excluded;
    });
  }

  /** Loads the suggestions for `store`, then prefetches the next images. Suggestions load one at a time, in order. */
  async prefetchFrom(store) {
    this.#currentStore = store;
    const currentSuggestions = this.#suggestionCache.loadCurrentImage(store.index);
    await sleep(PREFETCH_DELAY_MS);
    if (store !== this.#currentStore) return;
    const indices = await this.listNextImages(store);
    this.#preloadedImages = indices.map((index) => createElement("img", { src: this.getImageUrls(index).src }));
    this.#preloadedImages[0]?.decode().catch(console.warn);
    await Promise.all([currentSuggestions, ...indices.map((index) => this.loadStore(index))]);
    for (const index of indices) {
      if (store === this.#currentStore) await this.#suggestionCache.loadImage(index);
    }
  }

  #cacheStore(store) {
    this.#stores.set(store.index, store);
    for (const { index, isSaved } of [...this.#stores.values()].slice(0, -STORE_CACHE_SIZE)) {
      if (!isSaved) continue;
      this.#stores.delete(index);
      this.#storePromises.delete(index);
    }
    store.addEventListener("change", () => this.dispatchEvent(new Event("change")));
    store.addEventListener("rename", ({ detail }) => this.dispatchEvent(new CustomEvent("rename", { detail })));
    store.addEventListener("saved", () => this.#fetchQueue(store.index).catch(console.warn));
    this.dispatchEvent(new Event("change"));
    return store;
  }

  /** Returns the unlabelled images after `index`, and updates `counts`. */
  async #fetchQueue(index, reserve = false) {
    const requestId = ++this.#latestRequestId;
    const { images, ...counts } = await this.#api.getQueue(index, PREFETCH_COUNT, reserve);
    if (requestId === this.#latestRequestId) this.counts = counts;
    this.dispatchEvent(new Event("change"));
    return images;
  }
}
