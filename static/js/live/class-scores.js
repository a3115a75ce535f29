// The AP of each class at the last validation, worst first, with a filter for long lists.
import { createElement, getElement } from "../common/dom.js";

const MAX_UNFILTERED_CLASSES = 10;

const card = getElement("class-scores");
const list = card.querySelector("ol");
const filterInput = card.querySelector("input");
const note = card.querySelector("[data-note]");

let latest = { scores: [] };

function createRow([name, ap]) {
  const bar = createElement("progress", { value: ap, "aria-hidden": "true" });
  const value = createElement("span", { class: "num" }, ap.toFixed(3));
  return createElement("li", {}, createElement("span", { title: name }, name), bar, value);
}

function renderList() {
  const { scores, absent_count: absentCount, step, sample } = latest;
  const text = filterInput.value.trim().toLowerCase();
  const rows = scores.filter(([name]) => name.toLowerCase().includes(text)).map(createRow);
  list.replaceChildren(...rows);
  note.textContent = [
    text && `${rows.length} of ${scores.length.toLocaleString("en")} classes match.`,
    `At step ${step.toLocaleString("en")}${sample ? ", on a sample of the images" : ""}.`,
    absentCount &&
      `${absentCount.toLocaleString("en")} ${absentCount === 1 ? "class has" : "classes have"} no objects there.`,
  ]
    .filter(Boolean)
    .join(" ");
}

export function renderClassScores(response) {
  latest = response;
  card.hidden = !latest.scores.length;
  filterInput.hidden = latest.scores.length <= MAX_UNFILTERED_CLASSES && !filterInput.value;
  if (!card.hidden) renderList();
}

filterInput.addEventListener("input", renderList);
