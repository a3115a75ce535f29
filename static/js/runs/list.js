// The selection of runs to compare, which persists across refreshes, searches and pages.
import { fetchJson } from "../common/http.js";

const form = document.getElementById("compare");
const selectedIds = new Set(JSON.parse(sessionStorage.getItem("compare")) ?? []);

function renderSelection() {
  for (const checkbox of document.querySelectorAll("#runs [type=checkbox]"))
    checkbox.checked = selectedIds.has(checkbox.value);
  form.elements.runs.value = [...selectedIds].join(",");
  form.querySelector("button:not([type])").disabled = selectedIds.size < 2;
  form.querySelector("button span").textContent = selectedIds.size || "";
  form.querySelector("[type=reset]").hidden = !selectedIds.size;
  sessionStorage.setItem("compare", JSON.stringify([...selectedIds]));
}

/** Deselects deleted runs. A selected run that is not listed may instead be on another page, so the server decides. */
async function deselectDeletedRuns() {
  const unlistedIds = [...selectedIds].filter((id) => !document.getElementById(`pick-${id}`));
  if (!unlistedIds.length) return;
  const { runs } = await fetchJson(`${form.dataset.existing}?runs=${unlistedIds}`).catch(() => ({ runs: unlistedIds }));
  for (const id of new Set(unlistedIds).difference(new Set(runs.map(String)))) selectedIds.delete(id);
  renderSelection();
}

if (form) {
  document.addEventListener("change", ({ target }) => {
    if (!target.matches("#runs [type=checkbox]")) return;
    if (target.checked) selectedIds.add(target.value);
    else selectedIds.delete(target.value);
    renderSelection();
  });
  form.addEventListener("reset", () => {
    selectedIds.clear();
    renderSelection();
  });
  for (const listener of [renderSelection, deselectDeletedRuns]) {
    document.addEventListener("htmx:afterSwap", listener);
    listener();
  }
}
