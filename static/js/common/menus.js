// Dropdown menus, which are `details.menu` elements.

const VIEWPORT_MARGIN_PX = 8;

const listOpenMenus = () => document.querySelectorAll("details.menu[open]");

document.addEventListener("click", ({ target }) => {
  for (const menu of listOpenMenus()) {
    if (!menu.contains(target) || target.closest("a, button")) menu.open = false;
  }
});

// A menu is right-aligned with its button, and shifts right if it would overflow the viewport.
document.addEventListener(
  "toggle",
  ({ target }) => {
    if (!target.matches(".menu[open]")) return;
    const list = target.lastElementChild;
    const leftMargin = target.getBoundingClientRect().right - list.offsetWidth - VIEWPORT_MARGIN_PX;
    list.style.right = `${Math.min(0, leftMargin)}px`;
  },
  { capture: true }, // `toggle` does not bubble.
);

document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  for (const menu of listOpenMenus()) {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
});
