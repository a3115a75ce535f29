// Preserves the values of a `form[data-draft]` when an expired session redirects to the sign-in page.
const form = document.querySelector("form[data-draft]");
const isSignedIn = document.querySelector(".topbar nav") !== null;
const draft = JSON.parse(sessionStorage.getItem("draft"));

const listFields = () => [...form.elements].filter(({ name, type }) => name && type !== "hidden");
const storeDraft = (value) => sessionStorage.setItem("draft", JSON.stringify(value));

function restoreValues(values) {
  for (const field of listFields()) {
    const value = values[field.name] ?? "";
    if (field.type === "radio" || field.type === "checkbox") {
      field.checked = field.value === value;
    } else if (field.value !== value) {
      field.value = value;
      field.closest("details")?.setAttribute("open", "");
    }
  }
}

if (draft && !isSignedIn) {
  storeDraft({ ...draft, interrupted: true });
} else if (draft?.interrupted && draft.form === form?.id) {
  restoreValues(draft.values);
} else if (!draft?.interrupted) {
  storeDraft(null);
}

if (form) {
  addEventListener("pagehide", () => {
    const formData = new FormData(form);
    storeDraft({
      form: form.id,
      values: Object.fromEntries(listFields().map(({ name }) => [name, formData.get(name)])),
    });
  });
}
