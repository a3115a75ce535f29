// The toolbar that edits a ViewSettings: score slider, colour mode, layers and class filter.
import { createElement } from "../common/dom.js";
import { getClassColor } from "../common/palette.js";
import { syncSettingsWithUrl } from "./url-sync.js";

const COLOR_MODE_TITLES = { class: "Class", predictor: "Predictor", verdict: "Verdict" };

const toggleName = (names, name) => (names.includes(name) ? names.filter((other) => other !== name) : [...names, name]);

function createChip(onClick, ...children) {
  const button = createElement("button", { type: "button", class: "chip" }, ...children);
  button.addEventListener("click", onClick);
  return button;
}

function createGroup(title, ...children) {
  const heading = createElement("span", { "aria-hidden": true }, title);
  return createElement("div", { class: "control", role: "group", "aria-label": title }, heading, ...children);
}

export class ViewerControls {
  #settings;
  #slider = createElement("input", { type: "range", min: 0, max: 1, step: 0.01, "aria-label": "Minimum confidence" });
  #scoreOutput = createElement("output");
  #onlySelect = createElement("select", { "aria-label": "Show only one class" }, new Option("Only…", ""));
  #showAllButton = createChip(() => this.#settings.update({ hiddenClasses: [] }), "Show all");
  #classFilter = createGroup("Classes", this.#onlySelect, this.#showAllButton);
  #classChips = new Map(); // class name -> button
  #toggles = new Map(); // button -> function that returns whether it is pressed
  #boxes = [];

  /**
   * Renders the toolbar into `container`.
   * `layerTitles` maps each layer's name to its button text. `syncUrl` stores the settings in the query string.
   */
  constructor(container, settings, options = {}) {
    const {
      hasScoreSlider = true,
      hasDisplayToggles = true,
      colorModes = ["class", "predictor"],
      layerTitles = {},
      syncUrl = true,
    } = options;
    this.#settings = settings;
    if (syncUrl) syncSettingsWithUrl(settings, colorModes);
    this.#slider.addEventListener("input", () => settings.update({ minScore: this.#slider.valueAsNumber }));
    this.#onlySelect.addEventListener("change", () => this.#showOnlyClass(this.#onlySelect.value));
    this.#classFilter.classList.add("viewer-classes");

    container.classList.add("viewer-controls");
    if (hasScoreSlider) container.append(createGroup("Confidence", this.#slider, this.#scoreOutput));
    if (colorModes.length > 1) container.append(this.#createColorGroup(colorModes));
    if (hasDisplayToggles) container.append(this.#createDisplayGroup(layerTitles));
    container.append(this.#classFilter);

    settings.addEventListener("change", () => this.#render());
    this.#render();
  }

  /** Shows the box count of each class in `boxes`, and moves those classes to the front of the filter. */
  setBoxes(boxes) {
    this.#boxes = boxes;
    this.#render();
  }

  #createToggle(title, isPressed, getChanges) {
    const button = createChip(() => this.#settings.update(getChanges()), title);
    this.#toggles.set(button, isPressed);
    return button;
  }

  #createColorGroup(colorModes) {
    const buttons = colorModes.map((colorBy) =>
      this.#createToggle(
        COLOR_MODE_TITLES[colorBy],
        () => this.#settings.colorBy === colorBy,
        () => ({ colorBy }),
      ),
    );
    for (const button of buttons) button.className = "";
    return createGroup("Colour by", createElement("div", { class: "segmented" }, ...buttons));
  }

  #createDisplayGroup(layerTitles) {
    const settings = this.#settings;
    const listEnabledLayers = () => settings.layers ?? Object.keys(layerTitles);
    const captionToggle = this.#createToggle(
      "Labels",
      () => settings.showCaptions,
      () => ({ showCaptions: !settings.showCaptions }),
    );
    const layerToggles = Object.entries(layerTitles).map(([name, title]) =>
      this.#createToggle(
        title,
        () => listEnabledLayers().includes(name),
        () => ({ layers: toggleName(listEnabledLayers(), name) }),
      ),
    );
    return createGroup("Show", captionToggle, ...layerToggles);
  }

  #addClassChip(name) {
    const toggleClass = () => this.#settings.update({ hiddenClasses: toggleName(this.#settings.hiddenClasses, name) });
    const chip = createChip(
      toggleClass,
      createElement("span", { class: "swatch" }),
      name,
      createElement("span", { class: "num" }),
    );
    this.#classChips.set(name, chip);
    this.#classFilter.append(chip);
    this.#onlySelect.add(new Option(name, name));
  }

  #showOnlyClass(name) {
    const otherNames = [...this.#classChips.keys()].filter((other) => other !== name);
    this.#settings.update({ hiddenClasses: name ? otherNames : [] });
  }

  /** Returns a Map from each class that the filter offers to its box count, which is "" if it has no boxes. */
  #countBoxesByClass() {
    const { classes, hiddenClasses } = this.#settings;
    const counts = new Map([...classes, ...hiddenClasses].map((name) => [name, ""]));
    for (const { label, score } of this.#boxes) {
      if (this.#settings.reachesThreshold({ label, score })) counts.set(label, (counts.get(label) || 0) + 1);
    }
    return counts;
  }

  #render() {
    const { classes, hiddenClasses, minScore, classMinScores } = this.#settings;
    this.#slider.value = minScore;
    this.#scoreOutput.value = classMinScores.size ? "per class" : minScore.toFixed(2);
    for (const [button, isPressed] of this.#toggles) button.ariaPressed = isPressed();

    const counts = this.#countBoxesByClass();
    for (const name of counts.keys()) {
      if (!this.#classChips.has(name)) this.#addClassChip(name);
    }
    // Chips are hidden instead of removed, so that the focused one keeps the keyboard focus.
    for (const [name, chip] of this.#classChips) {
      chip.hidden = !counts.has(name);
      chip.ariaPressed = !hiddenClasses.includes(name);
      chip.style.setProperty("--color", getClassColor(name, classes));
      chip.lastChild.textContent = counts.get(name) ?? "";
      chip.classList.toggle("absent", this.#boxes.length > 0 && !counts.get(name));
    }
    const shownNames = [...counts.keys()].filter((name) => !hiddenClasses.includes(name));
    this.#onlySelect.value = shownNames.length === 1 ? shownNames[0] : "";
    this.#onlySelect.hidden = counts.size < 2;
    this.#showAllButton.hidden = !hiddenClasses.length;
    this.#classFilter.hidden = !counts.size;
  }
}
