// Stores a ViewSettings in the query string, so that a link reproduces the view.

const PARAM_BY_SETTING = { minScore: "score", colorBy: "color", hiddenClasses: "hide", layers: "layer" };
// Browsers rate-limit history updates, and dragging a slider would exceed the limit.
const DEBOUNCE_MS = 150;

function readSettings(settings, colorModes) {
  const query = new URLSearchParams(location.search);
  const minScore = parseFloat(query.get("score"));
  if (minScore >= 0 && minScore <= 1) settings.update({ minScore });
  if (colorModes.includes(query.get("color"))) settings.update({ colorBy: query.get("color") });
  if (query.has("hide")) settings.update({ hiddenClasses: query.getAll("hide") });
  if (query.has("layer")) settings.update({ layers: query.getAll("layer") });
}

function writeSettings(changes) {
  const url = new URL(location);
  for (const [setting, param] of Object.entries(PARAM_BY_SETTING)) {
    if (!(setting in changes)) continue;
    url.searchParams.delete(param);
    for (const value of [changes[setting] ?? []].flat()) url.searchParams.append(param, value);
  }
  history.replaceState(history.state, "", url);
}

/** Initializes `settings` from the query string, and writes each later change back to it. */
export function syncSettingsWithUrl(settings, colorModes) {
  readSettings(settings, colorModes);
  const changes = {};
  let debounceTimer;
  settings.addEventListener("change", ({ detail }) => {
    Object.assign(changes, detail);
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(writeSettings, DEBOUNCE_MS, changes);
  });
}
