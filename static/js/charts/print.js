// Plotly renders at a fixed size and cannot re-render before printing starts, so a viewBox makes each chart scale.
addEventListener("beforeprint", () => {
  for (const svg of document.querySelectorAll(".plot .main-svg")) {
    const [width, height] = ["width", "height"].map((name) => svg.getAttribute(name));
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    svg.closest(".plot").style.setProperty("--ratio", width / height);
    svg.closest(".plot").style.setProperty("--drawn-width", `${width}px`);
  }
});
addEventListener("afterprint", () => {
  for (const svg of document.querySelectorAll(".plot .main-svg")) svg.removeAttribute("viewBox");
});
