import pytest

from tests.pages.history import make_run, make_start_event, make_step_event, make_validation_event, record_events
from webapp.runs.curves import load_curves
from webapp.runs.notices import list_notices

pytestmark = pytest.mark.django_db


def get_notice_text(
    steps=100, scores=(0.3, 0.5), losses=(2, 1), values=None, run=None, start_fields=None, **indicators
):
    events = [
        make_start_event() | (start_fields or {}),
        *(make_step_event(n, loss=2 - n / 100, **indicators) for n in range(steps)),
    ]
    events += [
        make_validation_event(20 * (index + 1), *pair) for index, pair in enumerate(zip(scores, losses, strict=True))
    ]
    run = record_events(make_run(values, **run or {}), events)
    return " ".join(f"{notice.title} {notice.text}" for notice in list_notices(run, load_curves(run)))


def test_a_healthy_run_has_no_notice():
    assert get_notice_text() == ""


def test_an_unused_predictor_is_named():
    assert "P1 gives the best box for under 2.0% of objects. Lower predictors" in get_notice_text(
        match=(0.6, 0.01, 0.39)
    )


def test_a_used_predictor_whose_boxes_have_one_size_is_dead():
    assert get_notice_text(spread=(0.1, 0.05, 0.2)) == ""
    assert get_notice_text(spread=(0, 0, 0), values={"matcher": "argmax"}) == ""
    assert "Dead predictors. P0 gives boxes" in get_notice_text(spread=(0.002, 0, 0.2), match=(0.6, 0.001, 0.399))


def test_an_unused_grid_suggests_changing_strides():
    assert "strides" in get_notice_text(scale=(10, 20, 40, 80), match=(0, 0, 0.5, 0.5), values={"predictors": 2})


def test_similar_predictors_suggest_raising_inflation():
    assert "Raise inflation above 0" in get_notice_text(scale=(100, 110, 120), values={"inflation": 0})


def test_predictors_need_not_differ_more_than_the_boxes_do():
    similar, varied = ({"kmeans": [[20, 30], [20 * factor, 30 * factor]]} for factor in (2, 8))
    assert get_notice_text(scale=(24, 30, 36), start_fields=similar) == ""
    assert "not specialised" in get_notice_text(scale=(24, 30, 36), start_fields=varied)


def test_grids_that_differ_do_not_hide_similar_predictors_within_them():
    assert "not specialised" in get_notice_text(scale=(20, 21, 80, 82), values={"predictors": 2})


def test_the_advice_on_reach_starts_from_the_runs_own():
    similar = (20, 21, 80, 82)
    assert "lower reach from 0.2" in get_notice_text(scale=similar, values={"predictors": 2, "reach": 0.2})
    assert "set a reach" in get_notice_text(scale=similar, values={"predictors": 2, "reach": 0})


def test_specialising_in_shape_alone_counts():
    assert get_notice_text(scale=(100, 100, 100), aspect=(0.5, 1, 2)) == ""


def test_anchors_are_not_expected_to_specialise():
    assert get_notice_text(scale=(100, 110, 120), values={"matcher": "argmax"}) == ""


def test_the_first_steps_raise_no_notice():
    assert get_notice_text(steps=10, scale=(32, 32, 32), scores=(0, 0)) == ""


def test_zero_ap_points_to_image_size():
    assert "image_size" in get_notice_text(scores=(0, 0.001))


def test_a_rising_validation_loss_points_to_patience():
    text = get_notice_text(scores=(0.3, 0.5, 0.45, 0.4), losses=(2, 1, 1.2, 1.4))
    assert "since step 40" in text
    assert "patience" in text


def test_one_bad_validation_is_not_overfitting():
    assert get_notice_text(scores=(0.3, 0.5, 0.45, 0.5), losses=(2, 1, 1.4, 1.02)) == ""


@pytest.mark.parametrize(
    ("status", "last_events"),
    [
        ("failed", [{"kind": "error", "step": 100, "code": "diverged", "message": "any text"}]),
        ("finished", [make_step_event(100, loss=None)]),
        ("finished", [make_step_event(100, loss=6000)]),
    ],
    ids=["stopped by training", "not finite", "finished before 0.4.0"],
)
def test_a_diverged_run_names_the_learning_rate_and_does_not_blame_the_predictors(client, status, last_events):
    collapsed = [make_step_event(number, scale=(32, 32, 32), match=(1, 0, 0)) for number in range(100)]
    run = record_events(make_run({"learning_rate": 0.5}, status=status), [make_start_event(), *collapsed, *last_events])
    (notice,) = list_notices(run, load_curves(run))
    assert (notice.title, notice.tone) == ("Training diverged.", "error")
    assert "learning_rate below 0.5" in client.get(f"/runs/{run.pk}").text


def test_another_failure_is_not_taken_for_divergence():
    run = make_run(status="failed", error="/data/infinite: no such directory")
    record_events(run, [{"kind": "error", "step": 0, "code": "invalid_input", "message": run.error}])
    assert list_notices(run, load_curves(run)) == []
