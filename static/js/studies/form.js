// The new-study form: adds and removes rows, and shows the help text and validation error of each.
const form = document.getElementById("study-form");

function renderRowMessages() {
  const errorNodes = [...form.querySelectorAll("#plan [data-key]")];
  for (const row of form.querySelectorAll(".axis")) {
    const option = row.querySelector("select").selectedOptions[0];
    const errorMessage = errorNodes.find(({ dataset }) => dataset.key === option.value)?.lastElementChild.textContent;
    row.querySelector(".help").textContent = option.title;
    row.querySelector("input").ariaInvalid = Boolean(errorMessage);
    Object.assign(row.querySelector(".field-error"), { hidden: !errorMessage, textContent: errorMessage ?? "" });
  }
}

form?.addEventListener("click", ({ target }) => {
  if (target.closest("#add-row")) {
    const rows = document.getElementById("rows");
    rows.append(document.getElementById("new-row").content.cloneNode(true));
    rows.lastElementChild.querySelector("select").focus();
  } else if (target.closest("[data-remove]")) {
    target.closest(".axis").remove();
    form.dispatchEvent(new Event("input"));
  }
});
for (const type of ["change", "htmx:afterSettle"]) form?.addEventListener(type, renderRowMessages);
if (form) renderRowMessages();
