// The launch page: keeps the placeholders, the estimate and the augmentation preview in sync with the form.
import { getElement, readPageData } from "../common/dom.js";
import "../viewer/viewer.js";

const PREVIEW_FIELDS = ["dataset", "recipe", "set-augmentation", "set-image_size", "set-tile", "set-horizontal_flip"];
const METADATA_FIELDS = ["name", "tags"]; // These do not affect the estimate.
const ESTIMATE_POLL_INTERVAL_MS = 2500;

const form = getElement("launch");
const estimatePanel = getElement("estimate");
let estimateTimer;

/** Triggers the htmx request that reloads `panel`. */
const refreshPanel = (panel) => panel.dispatchEvent(new Event("refresh"));

/** Shows a named recipe's values as the defaults of the setting fields. */
function renderPlaceholders(recipeName) {
  const preset = readPageData("presets")[recipeName];
  if (!preset) return;
  for (const field of form.querySelectorAll("[data-setting]")) {
    const value = preset[field.dataset.setting];
    if (field.options) field.options[0].textContent = `${value} (recipe)`;
    else field.placeholder = value;
  }
}

/** Updates the form for the selected recipe. For a thesis recipe, the method's settings precede the budget. */
function renderRecipe() {
  const recipeName = form.elements.recipe.value;
  const methodSection = getElement("method");
  const budgetSection = getElement("budget");
  const isThesis = recipeName.startsWith("thesis");
  const isMethodFirst = methodSection.nextElementSibling === budgetSection;
  if (isThesis) methodSection.open = true;
  if (isThesis && !isMethodFirst) budgetSection.before(methodSection);
  if (!isThesis && isMethodFirst) budgetSection.after(methodSection);
  renderPlaceholders(recipeName);
}

function renderBudgetButtons() {
  const minutes = form.elements["set-minutes"].value.trim();
  for (const button of form.querySelectorAll("[data-minutes]")) button.ariaPressed = button.dataset.minutes === minutes;
}

function renderForm() {
  renderRecipe();
  renderBudgetButtons();
}

/** Disables the settings that have no effect, so they are not submitted, and polls while the dataset imports. */
function applyEstimate() {
  const { ignored, pending } = estimatePanel.firstElementChild.dataset;
  for (const field of form.querySelectorAll("[data-setting]")) {
    field.disabled = ignored.split(" ").includes(field.dataset.setting);
    field.title = field.disabled ? "This has no effect with the other settings." : "";
  }
  clearTimeout(estimateTimer);
  if (pending !== undefined && !document.hidden) {
    estimateTimer = setTimeout(refreshPanel, ESTIMATE_POLL_INTERVAL_MS, estimatePanel);
  }
}

if (form) {
  form.addEventListener("change", ({ target }) => {
    if (target.name === "recipe") renderRecipe();
    if (!METADATA_FIELDS.includes(target.name)) refreshPanel(estimatePanel);
    if (PREVIEW_FIELDS.includes(target.name)) refreshPanel(getElement("augmentation"));
  });
  form.addEventListener("input", renderBudgetButtons);
  form.addEventListener("click", ({ target }) => {
    if (!target.matches("[data-minutes]")) return;
    form.elements["set-minutes"].value = target.dataset.minutes;
    renderBudgetButtons();
    refreshPanel(estimatePanel);
  });
  estimatePanel.addEventListener("htmx:afterSwap", applyEstimate);
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden) refreshPanel(estimatePanel);
  });
  addEventListener("pageshow", renderForm);
  renderForm();
  form.querySelector("[aria-invalid]")?.focus();
}
