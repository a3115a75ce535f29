// A click on a point of a chart opens its trace's `meta.link` followed by the point's `customdata`.
document.addEventListener("chartclick", ({ detail: { data, customdata } }) => {
  if (data.meta?.link !== undefined) location.assign(data.meta.link + (customdata ?? ""));
});
