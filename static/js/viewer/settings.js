/** Display settings shared by one or more viewers. Dispatches "change" with the changed values as its detail. */
export class ViewSettings extends EventTarget {
  classes = []; // All class names. A name's index determines its colour.
  hiddenClasses = [];
  minScore = 0;
  classMinScores = new Map(); // A model's thresholds by class name. They override `minScore` until it is updated.
  colorBy = "class"; // "class", "predictor" or "verdict"
  showCaptions = true;
  layers = null; // The names of the enabled layers. null enables all of them.

  constructor(values = {}) {
    super();
    Object.assign(this, values);
  }

  update(values) {
    if ("minScore" in values) this.classMinScores = new Map();
    Object.assign(this, values);
    this.dispatchEvent(new CustomEvent("change", { detail: values }));
  }

  /** Returns whether a box reaches its class's threshold. A box without a score, such as ground truth, always does. */
  reachesThreshold({ label, score }) {
    return (score ?? Infinity) >= (this.classMinScores.get(label) ?? this.minScore);
  }

  /** Returns the lowest threshold that applies to any class. */
  getLowestThreshold() {
    return Math.min(this.minScore, ...this.classMinScores.values());
  }

  /** Returns whether a box passes the filters. */
  isVisible(item) {
    return this.reachesThreshold(item) && !this.hiddenClasses.includes(item.label);
  }
}
