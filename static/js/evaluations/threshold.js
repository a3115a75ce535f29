// Previews F1, precision and recall at the slider's score threshold, before it is saved as the model's default.
import { getElement, readPageData } from "../common/dom.js";

const sweep = readPageData("swept");
const { score: scoreSlider, chosen: scoreOutput, figures: metricsOutput } = getElement("threshold").elements;

function renderMetrics() {
  const index = sweep.score.indexOf(scoreSlider.valueAsNumber);
  const formatMetric = (name) => sweep[name][index]?.toFixed(3) ?? "n/a";
  scoreOutput.value = scoreSlider.valueAsNumber.toFixed(2);
  const [f1, precision, recall] = ["f1", "precision", "recall"].map(formatMetric);
  metricsOutput.value = `F1 ${f1}, precision ${precision}, recall ${recall}`;
}

scoreSlider.addEventListener("input", renderMetrics);
renderMetrics();
