// The page requests detections once at a very low threshold, and derives the result for any higher one locally.

/** Returns whether the detection limit dropped boxes whose scores reach `minScore`. */
export const isLimitReached = (result, minScore) => Boolean(result.limit_reached) && result.limit_score >= minScore;

/** Returns `result` as the API would return it at `settings.minScore`, without the hidden classes. */
export function filterResult(result, settings) {
  const filtered = { ...result, detections: result.detections.filter((item) => settings.isVisible(item)) };
  if (!isLimitReached(result, settings.getLowestThreshold())) {
    delete filtered.limit_reached;
    delete filtered.limit_score;
  }
  return filtered;
}
