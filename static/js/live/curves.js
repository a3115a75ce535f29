// Applies the server's incremental curve updates. An update contains only the points from index `since` onward.

function appendPoints(cached, update, since) {
  return since && update ? cached.slice(0, since).concat(update) : update;
}

function mergeFigure(cached, update, since) {
  const lines = update.lines.map((line) => {
    // A line with its own `x` does not use the figure's steps, and is always sent in full.
    const cachedLine = !line.x && cached?.lines.find(({ name }) => name === line.name);
    if (!cachedLine) return line;
    const series = ["y", "low", "high"].map((key) => [key, appendPoints(cachedLine[key], line[key], since)]);
    return { ...line, ...Object.fromEntries(series) };
  });
  return { ...update, lines, steps: appendPoints(cached?.steps, update.steps, since) };
}

/** Returns {edition, start, steps, shapes, figures} after `update`. With `since` 0 it replaces `cachedCurves`. */
export function mergeCurves(cachedCurves, { edition, since, start, steps, shapes, figures }) {
  const cached = since ? cachedCurves : null;
  const mergedShapes = Object.entries(shapes).map(([name, lines]) => [
    name,
    lines.map((line, predictor) => appendPoints(cached?.shapes[name][predictor], line, since)),
  ]);
  const mergedFigures = Object.entries(figures).map(([id, figure]) => [
    id,
    mergeFigure(cached?.figures[id], figure, since),
  ]);
  return {
    edition,
    start: start ?? cached.start,
    steps: appendPoints(cached?.steps, steps, since),
    shapes: Object.fromEntries(mergedShapes),
    figures: Object.fromEntries(mergedFigures),
  };
}
