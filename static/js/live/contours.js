// Computes smooth contours of a 2-D histogram with marching squares.

const SAMPLES_PER_BIN = 3;
const BLUR_SIGMA_BINS = 1.15;
const PADDING_BINS = 4; // Zero padding around the histogram ensures that every contour is closed.

const transpose = (rows) => rows[0].map((_, column) => rows.map((row) => row[column]));

const toBinCoordinate = (sampleIndex) => sampleIndex / SAMPLES_PER_BIN - PADDING_BINS;

/** Pads and upsamples a row, and convolves it with a truncated Gaussian. */
function blurRow(row) {
  return Array.from({ length: (row.length + 2 * PADDING_BINS) * SAMPLES_PER_BIN }, (_, sampleIndex) => {
    const position = toBinCoordinate(sampleIndex);
    return row.reduce((sum, count, bin) => {
      const distance = Math.abs(bin - position);
      return distance < PADDING_BINS - 0.5 ? sum + count * Math.exp(-((distance / BLUR_SIGMA_BINS) ** 2) / 2) : sum;
    }, 0);
  });
}

/** Returns where the edges of one grid square cross `level`, in clockwise order. */
function findCrossings(field, level, column, row) {
  const corners = [
    [column, row],
    [column + 1, row],
    [column + 1, row + 1],
    [column, row + 1],
  ];
  return corners.flatMap(([x1, y1], side) => {
    const [x2, y2] = corners[(side + 1) % 4];
    const startValue = field[y1][x1];
    const endValue = field[y2][x2];
    const isEntry = endValue > level;
    if (startValue > level === isEntry) return [];
    const fraction = (level - startValue) / (endValue - startValue);
    const point = [x1 + fraction * (x2 - x1), y1 + fraction * (y2 - y1)].map(toBinCoordinate);
    return [{ edgeKey: `${x1 + x2},${y1 + y2}`, isEntry, point }];
  });
}

/** Returns the closed polygons around the regions where `field` exceeds `level`. A vertex is [column, row] in bins. */
function tracePolygons(field, level) {
  const segments = new Map(); // key of the entry edge -> {point, exitKey}
  for (let row = 0; row < field.length - 1; row++) {
    for (let column = 0; column < field[0].length - 1; column++) {
      const crossings = findCrossings(field, level, column, row);
      for (const [index, { edgeKey, isEntry, point }] of crossings.entries()) {
        if (isEntry) segments.set(edgeKey, { point, exitKey: crossings[(index + 1) % crossings.length].edgeKey });
      }
    }
  }
  const polygons = [];
  for (let edgeKey of segments.keys()) {
    const polygon = [];
    while (segments.has(edgeKey)) {
      const { point, exitKey } = segments.get(edgeKey);
      polygon.push(point);
      segments.delete(edgeKey);
      edgeKey = exitKey;
    }
    polygons.push(polygon);
  }
  return polygons;
}

function findLevel(descendingValues, mass) {
  let cumulativeMass = 0;
  for (const value of descendingValues) {
    cumulativeMass += value;
    if (cumulativeMass >= mass) return value;
  }
}

/** Returns, for each of `massFractions`, the polygons around the densest region with that fraction of `counts`. */
export function computeContours(counts, massFractions) {
  const field = transpose(transpose(counts.map(blurRow)).map(blurRow));
  const values = Float64Array.from(field.flat()).sort().reverse();
  const totalMass = values.reduce((sum, value) => sum + value, 0);
  return massFractions.map((fraction) => tracePolygons(field, findLevel(values, fraction * totalMass)));
}
