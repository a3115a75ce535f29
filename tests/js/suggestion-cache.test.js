import assert from "node:assert/strict";
import { test } from "node:test";
import { INITIAL_RETRY_DELAY_MS, SuggestionCache } from "../../static/js/editor/suggestion-cache.js";
import { BIRD, CAT, createLabels, DOG, FOX, flushPromises } from "./builders.js";

const CANDIDATES = [
  { ...CAT, score: 0.9 },
  { ...CAT, label: "dog", score: 0.8 },
  { ...DOG, score: 0.7 },
  { ...FOX, score: 0.6 },
  { ...BIRD, score: 0.2 },
];

/** Returns a cache whose first `failureCount` requests fail, and the list of the requested images. */
function createCache(failureCount = 0) {
  const requests = [];
  const cache = new SuggestionCache({
    async getSuggestions(index) {
      requests.push(index);
      if (requests.length <= failureCount) throw new Error("The worker is not running.");
      return { boxes: CANDIDATES, min_score: 0.5 };
    },
  });
  cache.setModel("1");
  return { cache, requests };
}

function listLabels(cache, boxes = [], dismissedBoxes = []) {
  return cache.listSuggestions({ index: 0, labels: createLabels(boxes), dismissedBoxes }).map(({ label }) => label);
}

test("a suggestion must reach the threshold and overlap no label, dismissal or better suggestion", async () => {
  const { cache } = createCache();
  await cache.loadImage(0);
  assert.deepEqual(listLabels(cache), ["cat", "dog", "fox"]);
  assert.deepEqual(listLabels(cache, [DOG], [CAT.box]), ["fox"]);
  cache.setMinScore(0.1);
  assert.deepEqual(listLabels(cache), ["cat", "dog", "fox", "bird"]);
});

test("a failed request for the current image is retried with backoff until it succeeds", async (context) => {
  context.mock.timers.enable({ apis: ["setTimeout"] });
  const { cache, requests } = createCache(2);
  await cache.loadCurrentImage(0);
  assert.equal(cache.getError(0).message, "The worker is not running.");
  assert.equal(cache.isLoading(0), false);

  const requestCounts = [];
  for (let step = 0; step < 8; step++) {
    context.mock.timers.tick(INITIAL_RETRY_DELAY_MS);
    await flushPromises();
    requestCounts.push(requests.length);
  }
  assert.deepEqual(requestCounts, [2, 2, 3, 3, 3, 3, 3, 3]);
  assert.equal(cache.getError(0), undefined);
  assert.deepEqual(listLabels(cache), ["cat", "dog", "fox"]);
});

test("retries stop when another image is opened, and resume on return", async (context) => {
  context.mock.timers.enable({ apis: ["setTimeout"] });
  const { cache, requests } = createCache(1);
  await cache.loadCurrentImage(0);
  await cache.loadCurrentImage(1);
  context.mock.timers.tick(10 * INITIAL_RETRY_DELAY_MS);
  assert.deepEqual(requests, [0, 1]);
  await cache.loadCurrentImage(0);
  assert.deepEqual(listLabels(cache), ["cat", "dog", "fox"]);
});

test("a response for the previous model is ignored", async () => {
  const { cache } = createCache();
  const promise = cache.loadImage(0);
  cache.setModel("2");
  await promise;
  assert.deepEqual([cache.isLoading(0), cache.minScore, listLabels(cache)], [true, null, []]);
});
