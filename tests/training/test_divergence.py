import math

import pytest

from detector.errors import ErrorCode, TrainingError
from detector.training.checkpoint import RunState
from detector.training.divergence import DivergenceDetector
from tests.training.conftest import read_events

FIRST_STEP = (4.4, 0.2)


def check_steps(steps):
    detector = DivergenceDetector(RunState(dataset=""), learning_rate=0.5)
    for step, (loss, max_iou) in enumerate(steps):
        detector.check_step(step, loss, max_iou)
    detector.check_end()


@pytest.mark.parametrize(
    ("steps", "symptom"),
    [
        ([FIRST_STEP, (math.inf, 0.2)], "step 1: the loss is not finite"),
        ([FIRST_STEP, (math.nan, math.nan)], "step 1: the loss is not finite"),
        ([FIRST_STEP, *[(6000, 0.3)] * 30], r"step 20: the loss went from 4.4 to 6e\+03"),
        ([FIRST_STEP, *[(4.1, 0), (9, math.nan)] * 30], "step 39: .* Max IoU from 0.20 to 0.00"),
        ([FIRST_STEP, *[(4.1, 0)] * 5], "Max IoU from 0.20 to 0.00"),
    ],
)
def test_a_diverged_run_names_its_symptom_and_the_learning_rate(steps, symptom):
    with pytest.raises(TrainingError, match=f"{symptom}.*learning_rate below 0.5") as caught:
        check_steps(steps)
    assert caught.value.code == ErrorCode.DIVERGED


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([FIRST_STEP, *[(6000, 0)] * 10, *[(3, 0.4)] * 10], id="recovers from a spike"),
        pytest.param([(4.4, 0.01)] * 50, id="tiny boxes"),
        pytest.param([(0.01, 0.9), *[(3, 0.08)] * 50], id="fine-tuned on harder images"),
        pytest.param([(0.01, math.nan), *[FIRST_STEP] * 50], id="first batch without boxes"),
    ],
)
def test_other_runs_do_not_count_as_diverged(steps):
    try:
        check_steps(steps)
    except TrainingError as error:
        pytest.fail(str(error))


def test_a_learning_rate_of_one_fails_the_run(train_toy, tmp_path):
    with pytest.raises(TrainingError, match="learning_rate below 1"):
        train_toy(values={"learning_rate": 1, "epochs": 15, "width": 64})
    assert read_events(tmp_path / "run")[-1]["code"] == "diverged"
    assert not (tmp_path / "run/summary.json").exists()
