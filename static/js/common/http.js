// HTTP requests to the app, and polling.

const OFFLINE_POLL_INTERVAL_MS = 2000;
const MIN_POLL_DELAY_MS = 50;

/** An error response. `code` is the API's machine-readable error code; branch on it, never on `message`. */
export class HttpError extends Error {
  constructor(status, body) {
    super(typeof body?.detail === "string" ? body.detail : `The server responded with status ${status}.`);
    this.status = status;
    this.code = body?.code;
  }
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Calls `fetch` with the CSRF token. Throws an HttpError unless the status is 2xx. */
export async function sendRequest(url, options = {}) {
  const headers = { ...JSON.parse(document.body.getAttribute("hx-headers")), ...options.headers };
  const response = await fetch(url, { ...options, headers });
  if (response.ok) return response;
  throw new HttpError(response.status, await response.json().catch(() => null));
}

export const fetchJson = async (url, options) => (await sendRequest(url, options)).json();

export const postJson = (url, body) =>
  fetchJson(url, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** The submitted forms that await a response. A reload would discard that response, so polling pauses meanwhile. */
export const pendingForms = new Set();

/** Reloads after a 401 or 404, so that the server shows the sign-in page or its not-found page. */
export function reloadUnlessSubmitting() {
  if (!pendingForms.size) location.reload();
}

async function waitUntilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Calls `update` every `intervalMs`, one call at a time, until it returns false.
 * Polling pauses while the tab is hidden, and continues across a server restart.
 */
export async function pollServer(update, intervalMs = 1000) {
  const offlineNotice = document.getElementById("offline");
  while (true) {
    await waitUntilVisible();
    const startTime = performance.now();
    try {
      const shouldContinue = pendingForms.size > 0 || (await update());
      offlineNotice.hidden = true;
      if (shouldContinue === false) return;
    } catch (error) {
      if ([401, 404].includes(error.status)) return reloadUnlessSubmitting();
      offlineNotice.hidden = false;
      console.warn(error);
    }
    const delay = offlineNotice.hidden ? intervalMs - (performance.now() - startTime) : OFFLINE_POLL_INTERVAL_MS;
    await sleep(Math.max(delay, MIN_POLL_DELAY_MS));
  }
}
