// The Objects view. htmx replaces the form and the grid after each change, so the listener is on the document.

document.addEventListener("input", ({ target }) => {
  if (target.type === "range") target.nextElementSibling.value = target.valueAsNumber.toFixed(2);
});
// The URL stores the filters, and needs no parameter for one that is unset.
document.addEventListener("htmx:configRequest", ({ detail: { elt, formData } }) => {
  if (!elt.closest("#objects")) return;
  for (const [name, value] of [...formData]) {
    if (value === "") formData.delete(name);
  }
});
