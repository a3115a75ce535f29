from typing import Any

import msgspec

from detector.evaluation.evalset import EvalSet
from detector.evaluation.store import save_evalset
from detector.storage import write_atomically
from webapp.evaluations.models import Evaluation


def write_results(evaluation: Evaluation, evalset: EvalSet, report: dict[str, Any]) -> dict[str, Any]:
    """Write an evaluation's files, and return the values of its row's score fields."""
    evaluation.directory.mkdir(parents=True, exist_ok=True)
    save_evalset(evalset, evaluation.evalset_path)
    write_atomically(evaluation.report_path, msgspec.json.encode(report | {"split": evaluation.split}))
    return {"ap": report["ap"], "ap50": report["ap50"], "threshold": report["best"]["threshold"]}
