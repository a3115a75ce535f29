"""Ranks images by cleanlab's label quality score, worst first."""

import json
from pathlib import Path

import numpy as np
from cleanlab.object_detection.rank import get_label_quality_scores

job = json.loads(Path("job.json").read_text())
labels = []
predictions = []
for truth, detections in zip(job["truth"], job["detections"], strict=True):
    truth = np.array(truth, np.float32).reshape(-1, 5)
    detections = np.array(detections, np.float32).reshape(-1, 6)
    labels.append({"bboxes": truth[:, :4], "labels": truth[:, 4].astype(int)})
    by_class = np.empty(job["class_count"], object)
    for label in range(job["class_count"]):
        by_class[label] = detections[detections[:, 4] == label][:, [0, 1, 2, 3, 5]]
    predictions.append(by_class)
scores = get_label_quality_scores(labels, predictions, verbose=False)
Path("result.json").write_text(json.dumps(np.argsort(scores, kind="stable").tolist()))
