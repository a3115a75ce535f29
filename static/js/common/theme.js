// A classic script in <head>, so that the theme is set before the first paint.
(() => {
  const darkQuery = matchMedia("(prefers-color-scheme: dark)");
  const getSystemTheme = () => (darkQuery.matches ? "dark" : "light");
  const applyTheme = () => {
    document.documentElement.dataset.theme = localStorage.getItem("theme") ?? getSystemTheme();
    document.dispatchEvent(new Event("themechange"));
  };
  darkQuery.addEventListener("change", applyTheme);
  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-toggle]")) return;
    const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    // Selecting the system theme removes the override.
    if (theme === getSystemTheme()) localStorage.removeItem("theme");
    else localStorage.setItem("theme", theme);
    applyTheme();
  });
  applyTheme();
})();
