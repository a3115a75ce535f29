// The entry point of every page: behaviour that markup enables through attributes.
import "./form-drafts.js";
import "./menus.js";
import { getElement, showToast } from "./dom.js";
import { pendingForms, reloadUnlessSubmitting } from "./http.js";
import { paintPredictors } from "./predictors.js";

const RESUBMIT_TIMEOUT_MS = 20000;

/** Copies an element's text. The Clipboard API requires HTTPS or localhost; elsewhere the text is only selected. */
async function copyText(source) {
  getSelection().selectAllChildren(source);
  await navigator.clipboard?.writeText(source.textContent);
  showToast(navigator.clipboard ? "Copied." : "Selected. Press Ctrl+C to copy it.", "success");
}

document.addEventListener("click", ({ target }) => {
  const dialogId = target.closest("[data-dialog]")?.dataset.dialog;
  if (dialogId) getElement(dialogId).showModal();
  if (target.closest("[data-close]")) target.closest("dialog").close();
  if (target.closest("[data-copy]")) copyText(target.closest("[data-copy]").previousElementSibling);
});

// Prevents a double submission. The guard expires, because a download or a lost response does not unload the page.
document.addEventListener("submit", (event) => {
  const form = event.target;
  // The attribute may be wrapped across lines in its template.
  const question = (event.submitter?.dataset.confirm ?? form.dataset.confirm)?.replace(/\s+/g, " ");
  if (pendingForms.has(form) || (question && !confirm(question))) event.preventDefault();
  if (event.defaultPrevented || form.getAttribute("method") !== "post") return;
  pendingForms.add(form);
  setTimeout(() => pendingForms.delete(form), RESUBMIT_TIMEOUT_MS);
});
addEventListener("pageshow", () => pendingForms.clear());

document.addEventListener("change", ({ target }) => target.closest("form[data-autosubmit]")?.requestSubmit());

// Skips a periodic refresh that would replace an open menu, an open dialog or the focused element.
// The check is repeated before the swap, because the user may open a menu while the request is in flight.
for (const type of ["htmx:beforeRequest", "htmx:beforeSwap"]) {
  document.addEventListener(type, (event) => {
    const { requestConfig, target, isError } = event.detail;
    if (isError || !requestConfig.elt.getAttribute("hx-trigger")?.includes("every")) return;
    const isInUse = target.querySelector("details.menu[open], dialog[open], :focus-visible:not([id])");
    if (document.hidden || pendingForms.size || isInUse) event.preventDefault();
  });
}

document.addEventListener("htmx:sendError", () => {
  getElement("offline").hidden = false;
});
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.xhr.status) getElement("offline").hidden = true;
});
document.addEventListener("htmx:responseError", ({ detail }) => {
  if ([401, 404].includes(detail.xhr.status) && detail.requestConfig.verb === "get") reloadUnlessSubmitting();
  else showToast(`The server responded with status ${detail.xhr.status}. Reload the page and try again.`);
});
document.addEventListener("htmx:afterSettle", () => paintPredictors());

paintPredictors();
