// Shows a run's progress in the tab's title, and a browser notification when the run ends.
// Unlike the page's other polling, this continues while the tab is hidden.
import { fetchJson, sleep } from "../common/http.js";
import { areNotificationsEnabled } from "./preference.js";

const POLL_INTERVAL_MS = 3000;

const { statusUrl } = document.querySelector("[data-status-url]").dataset;
const pageTitle = document.title;

function showNotification({ title, body }) {
  // The tag merges the notifications of several tabs that show one run.
  const notification = new Notification(title, { body, tag: statusUrl });
  notification.addEventListener("click", () => window.focus());
}

let wasActive = false;
while (true) {
  const run = await fetchJson(statusUrl).catch((error) => ({ error }));
  if (run.error?.status === 401 || run.status === "deleted") break;
  if (!run.error) {
    if (run.active || wasActive) document.title = `${run.label} · ${pageTitle}`;
    if (wasActive && run.notification && areNotificationsEnabled()) showNotification(run.notification);
    if (run.status === "finished") break;
    wasActive = run.active;
  }
  await sleep(POLL_INTERVAL_MS);
}
