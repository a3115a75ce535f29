import assert from "node:assert/strict";
import { test } from "node:test";
import { HttpError } from "../../static/js/common/http.js";
import { retryAfterTimeouts } from "../../static/js/detect/model.js";

/** Returns a request that fails with each [status, duration in ms] of `failures` in turn, and then succeeds. */
function createRequest(context, failures) {
  context.mock.timers.enable({ apis: ["Date"] });
  return async () => {
    if (!failures.length) return "model";
    const [status, durationMs] = failures.shift();
    context.mock.timers.tick(durationMs);
    throw new HttpError(status, null);
  };
}

test("a model load is repeated after timeouts of the worker and of a proxy", async (context) => {
  const failures = [503, 504].map((status) => [status, 120000]);
  assert.equal(await retryAfterTimeouts(createRequest(context, failures)), "model");
});

for (const [status, durationMs] of [
  [503, 10],
  [422, 120000],
]) {
  test(`status ${status} after ${durationMs} ms is not a timeout`, async (context) => {
    await assert.rejects(retryAfterTimeouts(createRequest(context, [[status, durationMs]])), { status });
  });
}
