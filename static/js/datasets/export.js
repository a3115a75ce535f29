// One dialog exports either the current labels or the version named by the button that opened it.
document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-dialog=export]");
  if (!opener) return;
  const { version } = opener.dataset;
  Object.assign(document.querySelector("#export [name=version]"), { value: version ?? "", disabled: !version });
  document.querySelector("#export [data-which]").textContent = version
    ? `version ${version}`
    : "the labels as they stand";
});
