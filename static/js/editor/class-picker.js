// The editor's class list: selecting, adding, renaming, merging and deleting classes.
import { createElement, getElement, showToast } from "../common/dom.js";
import { getClassColor } from "../common/palette.js";
import { findClass, findRenamesByIndex, searchClasses } from "./class-names.js";

const MAX_ROWS = 200;

const classList = getElement("classes");
const searchForm = getElement("find-class");
const searchInput = searchForm.elements.name;
const addButton = getElement("add-class");
const dialog = getElement("name-class");
const deleteButton = getElement("delete-class");

/**
 * Opens the name dialog. Resolves with {action, name}, where `action` is "save", "delete", or "" if it was cancelled.
 * `formatHelp(name)` describes the effect of saving `name`.
 */
function promptForName({ title, initialName = "", formatHelp, canDelete = false }) {
  const input = dialog.querySelector("input");
  dialog.querySelector("label").textContent = title;
  deleteButton.hidden = !canDelete;
  input.value = initialName;
  input.oninput = () => {
    dialog.querySelector(".help").textContent = formatHelp(input.value.trim());
  };
  input.oninput();
  dialog.returnValue = "";
  dialog.showModal();
  input.select();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve({ action: dialog.returnValue, name: input.value.trim() });
  });
}

export class ClassPicker {
  currentClass; // The class of the next box. It is undefined while the dataset has no classes.
  renames = new Map(); // old name -> new name, for the classes that other clients renamed
  #api;
  #settings;
  #callbacks;
  #serverNames;
  #latestRequestId = 0;
  #boxesByClass = new Map();
  #renderedKey = "";

  /**
   * `callbacks.onSelect(name)` is called after each selection.
   * `callbacks.runClassChange(change)` must save all labels, await `change()`, and reload them.
   */
  constructor(api, settings, callbacks) {
    this.#api = api;
    this.#settings = settings;
    this.#callbacks = callbacks;
    this.#serverNames = settings.classes;
    this.currentClass = settings.classes[0];
    searchInput.addEventListener("input", () => this.#render());
    searchInput.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !event.shiftKey) return;
      event.preventDefault();
      this.#addTypedClass();
    });
    addButton.addEventListener("click", () => this.#addTypedClass());
    searchForm.addEventListener("submit", (event) => {
      event.preventDefault();
      const query = searchInput.value.trim();
      const [bestMatch] = searchClasses(this.names, query);
      if (query && bestMatch !== undefined) this.selectClass(bestMatch);
      else this.#addTypedClass();
    });
  }

  get names() {
    return this.#settings.classes;
  }

  get currentColor() {
    return this.currentClass === undefined ? "#ffffff" : getClassColor(this.currentClass, this.names);
  }

  selectClass(name) {
    if (name === undefined) return;
    this.currentClass = name;
    searchInput.value = "";
    this.#callbacks.onSelect(name);
  }

  focusSearch() {
    searchInput.focus();
  }

  /** Returns the class for a new box. If there is none yet it prompts, and returns undefined if that is cancelled. */
  async requireClass() {
    if (this.currentClass === undefined) {
      const formatHelp = () => "This becomes the first class.";
      const { action, name } = await promptForName({ title: "What is in this box?", formatHelp });
      if (action && name) this.currentClass = name;
    }
    return this.currentClass;
  }

  /** Shows the box count of each class in the current image, and lists any class that only `boxes` has. */
  setBoxes(boxes) {
    this.#boxesByClass = Map.groupBy(boxes, ({ label }) => label);
    const unlistedNames = [...this.#boxesByClass.keys()].filter((name) => !this.names.includes(name));
    if (unlistedNames.length) this.#settings.update({ classes: [...this.names, ...unlistedNames] });
    this.currentClass ??= this.names[0];
    this.#render();
  }

  /** Loads the classes, which other clients may have changed, and returns their names. */
  async refreshClasses() {
    const requestId = ++this.#latestRequestId;
    const names = await this.#api.listClasses();
    if (requestId === this.#latestRequestId) this.#setServerNames(names);
    return names;
  }

  /** Prompts to rename, merge or delete the class `name`. */
  async editClass(name = this.currentClass) {
    if (name === undefined) return;
    const formatHelp = (newName) =>
      newName !== name && this.names.includes(newName)
        ? `This merges the two: every ${name} box becomes ${newName}.`
        : "Give it the name of another class to merge the two.";
    const options = { title: `New name for ${name}`, initialName: name, formatHelp, canDelete: true };
    const { action, name: newName } = await promptForName(options);
    if (action === "delete") {
      await this.#callbacks.runClassChange(async () => this.#setServerNames(await this.#api.deleteClass(name)));
    } else if (action && newName && newName !== name) {
      await this.#callbacks.runClassChange(async () => {
        const names = await this.#api.renameClass(name, newName);
        if (this.currentClass === name) this.currentClass = findClass(names, newName);
        this.#setServerNames(names);
      });
    }
  }

  #setServerNames(names) {
    this.#latestRequestId++; // An older response must not overwrite these names.
    for (const [oldName, newName] of findRenamesByIndex(this.#serverNames, names)) this.renames.set(oldName, newName);
    for (const name of names) this.renames.delete(name);
    // A box with a class that the server has removed would create that class again.
    if (this.#serverNames.includes(this.currentClass) && !names.includes(this.currentClass)) {
      this.currentClass = this.renames.get(this.currentClass) ?? names[0];
    }
    this.#serverNames = names;
    this.#settings.update({ classes: names });
  }

  async #addTypedClass() {
    const name = searchInput.value.trim();
    if (!name) return;
    try {
      if (findClass(this.names, name) === undefined) this.#setServerNames(await this.#api.addClass(name));
      this.selectClass(findClass(this.names, name));
    } catch (error) {
      showToast(error.message);
    }
  }

  #render() {
    const query = searchInput.value.trim();
    const names = (query ? searchClasses(this.names, query) : this.names).slice(0, MAX_ROWS);
    // Rows are rebuilt only when they differ, so that the focused one keeps the keyboard focus.
    const key = JSON.stringify(names);
    if (key !== this.#renderedKey) classList.replaceChildren(...names.map((name) => this.#createRow(name)));
    this.#renderedKey = key;
    for (const [index, name] of names.entries()) {
      const button = classList.children[index].firstChild;
      button.ariaPressed = name === this.currentClass;
      button.lastChild.textContent = this.#boxesByClass.get(name)?.length ?? "";
    }
    classList.classList.toggle("filtered", Boolean(query));
    addButton.hidden = !query || findClass(this.names, query) !== undefined;
    getElement("add-class-name").textContent = `Add “${query}”`;
    addButton.querySelector("kbd").textContent = names.length ? "⇧ ↵" : "↵";
  }

  #createRow(name) {
    const shortcut = this.names.indexOf(name) + 1;
    const selectButton = createElement(
      "button",
      { type: "button", style: `--color: ${getClassColor(name, this.names)}` },
      createElement("kbd", { "aria-hidden": true }, shortcut < 10 ? String(shortcut) : ""),
      createElement("span", { class: "swatch" }),
      createElement("span", { class: "truncate" }, name),
      createElement("span", { class: "muted num push" }),
    );
    const title = `Rename, merge or delete ${name}`;
    const attributes = { type: "button", class: "button quiet small square", title, "aria-label": title };
    const editButton = createElement("button", attributes, getElement("rename-icon").content.cloneNode(true));
    selectButton.addEventListener("click", () => this.selectClass(name));
    editButton.addEventListener("click", () => this.editClass(name));
    return createElement("li", {}, selectButton, editButton);
  }
}
