// Reads and writes the page's query string, which stores the filters.

export const getUrlParam = (name) => new URLSearchParams(location.search).get(name);

/** Updates query parameters without adding a history entry. A value of null or "" removes the parameter. */
export function setUrlParams(values) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(values)) {
    if (value === null || value === "") url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  history.replaceState(history.state, "", url);
}

/** Returns the query parameter `name` as a non-negative integer, or null if it is absent or invalid. */
export function getUrlIndex(name) {
  const value = getUrlParam(name);
  return /^\d+$/.test(value) ? Number(value) : null;
}
