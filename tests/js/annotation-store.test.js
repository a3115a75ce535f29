import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import { HttpError } from "../../static/js/common/http.js";
import { AnnotationStore, listUnsavedImages, SAVE_RETRY_DELAY_MS } from "../../static/js/editor/annotation-store.js";
import { renameClasses } from "../../static/js/editor/merge.js";
import { BIRD, CAT, createLabels, DOG, FOX, flushPromises } from "./builders.js";

const CLASS_NAMES = ["cat", "dog", "fox", "bird"];

/** An in-memory LabelsApi for one image, with the server's ETag check. */
class FakeApi {
  failure = null; // "request" fails a PUT before it is stored, and "response" after.

  constructor(labels) {
    this.labels = labels;
  }

  async getLabels() {
    const etag = JSON.stringify(this.labels);
    return { file: "a.jpg", width: 100, height: 80, labels: JSON.parse(etag), etag };
  }

  async putLabels(_index, labels, etag) {
    if (this.failure === "request") throw new TypeError("Failed to fetch");
    if (etag !== JSON.stringify(this.labels)) throw new HttpError(409, { detail: "The ETag is stale." });
    this.labels = labels;
    if (this.failure === "response") throw new TypeError("Failed to fetch");
    return this.getLabels();
  }
}

class FakeStorage {
  getItem(key) {
    return this[key] ?? null;
  }

  setItem(key, value) {
    this[key] = value;
  }

  removeItem(key) {
    delete this[key];
  }
}

beforeEach((context) => {
  Object.defineProperty(globalThis, "localStorage", { value: new FakeStorage(), configurable: true });
  context.mock.timers.enable({ apis: ["setTimeout"] });
});

const loadStore = (api) => AnnotationStore.load(api, "key", 0);

async function addBox(store, box) {
  store.updateLabels({ boxes: [...store.labels.boxes, box] });
  await flushPromises();
}

/** Returns a store of [CAT] that added `localBox` after another client stored `remoteLabels`. */
async function createConflict(remoteLabels, localBox = BIRD) {
  const api = new FakeApi(createLabels([CAT]));
  const store = await loadStore(api);
  api.labels = remoteLabels;
  await addBox(store, localBox);
  assert.deepEqual(store.conflict.labels, remoteLabels);
  assert.deepEqual(api.labels, remoteLabels);
  return { api, store };
}

async function assertSavedBoxes(api, expectedBoxes) {
  await flushPromises();
  assert.deepEqual(api.labels.boxes, expectedBoxes);
}

test("an image with boxes stays unlabelled until it is confirmed, and confirming is one undo step", async () => {
  const api = new FakeApi(createLabels([], { labelled: false }));
  const store = await loadStore(api);
  await addBox(store, CAT);
  assert.deepEqual(api.labels, createLabels([CAT], { labelled: false }));
  assert.equal(store.canUndoConfirmation, false);

  store.confirmLabels([DOG]);
  await flushPromises();
  assert.deepEqual(api.labels, createLabels([CAT, DOG]));
  assert.equal(store.canUndoConfirmation, true);

  store.undo();
  await flushPromises();
  assert.deepEqual(api.labels, createLabels([CAT], { labelled: false }));
});

test("after keeping both changes, undo reverts only local changes", async () => {
  const api = new FakeApi(createLabels([CAT]));
  const store = await loadStore(api);
  await addBox(store, DOG);
  api.labels = createLabels([CAT, DOG, FOX]);
  await addBox(store, BIRD);
  store.resolveConflict("both", CLASS_NAMES);
  await assertSavedBoxes(api, [CAT, DOG, FOX, BIRD]);
  store.undo();
  await assertSavedBoxes(api, [CAT, DOG, FOX]);
  store.undo();
  await assertSavedBoxes(api, [CAT, FOX]);
  assert.equal(store.canUndo, false);
});

for (const [choice, expectedBoxes] of Object.entries({ mine: [CAT, BIRD], theirs: [CAT, FOX] })) {
  test(`after keeping ${choice}, undo restores the discarded changes`, async () => {
    const { api, store } = await createConflict(createLabels([CAT, FOX]));
    store.resolveConflict(choice, CLASS_NAMES);
    await assertSavedBoxes(api, expectedBoxes);
    store.undo();
    await assertSavedBoxes(api, [CAT, FOX, BIRD]);
  });
}

for (const choice of ["both", "mine"]) {
  test(`keeping ${choice} does not restore a class that was renamed`, async () => {
    const lynx = { ...CAT, label: "lynx" };
    const { api, store } = await createConflict(createLabels([lynx]), { ...BIRD, label: "cat" });
    store.resolveConflict(choice, ["lynx"]);
    await assertSavedBoxes(api, [lynx, { ...BIRD, label: "lynx" }]);
  });
}

test("a renamed class that had no box in the image is not restored either", async () => {
  const { api, store } = await createConflict(createLabels([CAT, FOX]));
  store.resolveConflict("both", ["cat", "fox", "crow"], new Map([["bird", "crow"]]));
  await assertSavedBoxes(api, [CAT, FOX, { ...BIRD, label: "crow" }]);
});

test("keeping both changes keeps a remote exclusion", async () => {
  const { api, store } = await createConflict(createLabels([CAT], { excluded: true }));
  store.resolveConflict("both", CLASS_NAMES);
  await flushPromises();
  assert.deepEqual(api.labels, createLabels([CAT, BIRD], { excluded: true }));
});

test("a lost response is not a conflict with the store's own change", async (context) => {
  const api = new FakeApi(createLabels([CAT]));
  const store = await loadStore(api);
  api.failure = "response";
  await addBox(store, DOG);
  assert.equal(store.isSaved, false);
  api.failure = null;
  context.mock.timers.tick(SAVE_RETRY_DELAY_MS);
  await assertSavedBoxes(api, [CAT, DOG]);
  assert.deepEqual([store.isSaved, store.conflict, store.saveError], [true, null, ""]);
});

test("an unsaved change is stored under the existing localStorage fields, and saved after a reload", async () => {
  const api = new FakeApi(createLabels([CAT]));
  api.failure = "request";
  await addBox(await loadStore(api), DOG);
  assert.deepEqual(listUnsavedImages("key"), [0]);
  const draft = JSON.parse(localStorage.getItem("immlab-labels-key-0"));
  assert.deepEqual(Object.keys(draft), ["labels", "base", "etag", "sent"]);

  api.failure = null;
  await loadStore(api);
  await assertSavedBoxes(api, [CAT, DOG]);
  assert.deepEqual(listUnsavedImages("key"), []);
});

test("a dismissed suggestion survives a reload, and only its own undo step restores it", async () => {
  const api = new FakeApi(createLabels([], { labelled: false }));
  const store = await loadStore(api);
  store.updateLabels({}, { dismissBox: DOG.box });
  await addBox(store, CAT);
  store.undo();
  assert.deepEqual((await loadStore(api)).dismissedBoxes, [DOG.box]);
  store.undo();
  assert.deepEqual((await loadStore(api)).dismissedBoxes, []);
});

test("refreshing loads a remote change, but never discards a local one", async () => {
  const api = new FakeApi(createLabels([CAT]));
  const store = await loadStore(api);
  api.labels = createLabels([CAT, FOX]);
  await store.refreshLabels();
  await addBox(store, DOG);
  await assertSavedBoxes(api, [CAT, FOX, DOG]);

  api.labels = createLabels([]);
  const refreshPromise = store.refreshLabels();
  await addBox(store, BIRD);
  await refreshPromise;
  assert.deepEqual(store.labels.boxes, [CAT, FOX, DOG, BIRD]);
  assert.deepEqual(store.conflict.labels.boxes, []);
});

test("a class that the server stores under its new name is renamed in the labels and the history", async () => {
  const api = new FakeApi(createLabels([CAT]));
  const putLabels = api.putLabels.bind(api);
  api.putLabels = (index, labels, etag) => putLabels(index, renameClasses(labels, new Map([["dog", "wolf"]])), etag);
  const store = await loadStore(api);
  const events = [];
  store.addEventListener("rename", ({ detail }) => events.push([...detail]));
  await addBox(store, DOG);
  await addBox(store, FOX);
  store.undo();
  await flushPromises();
  assert.deepEqual(store.labels.boxes, [CAT, { ...DOG, label: "wolf" }]);
  assert.deepEqual(events, [[["dog", "wolf"]]]);
  assert.ok(store.isSaved);
});
