// Smoothing of curves. A null value marks a missing point.

function computeMovingAverage(values, maxRadius) {
  return values.map((value, index) => {
    // The radius grows with the index, because curves change fastest in the first steps.
    const radius = Math.min(maxRadius, Math.floor(index / 4));
    const neighbours = values.slice(index - radius, index + radius + 1).filter((neighbour) => neighbour !== null);
    if (!neighbours.length) return value;
    return Math.fround(neighbours.reduce((sum, neighbour) => sum + neighbour) / neighbours.length);
  });
}

/** Applies a centred moving average, which has no lag and preserves the first value. `strength` is in [0, 1]. */
export function smoothValues(values, strength) {
  const radius = Math.ceil(strength ** 2 * (12 + values.length * 0.06));
  return computeMovingAverage(computeMovingAverage(values, radius), Math.ceil(radius / 2));
}
