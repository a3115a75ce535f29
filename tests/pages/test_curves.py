import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.pages.history import (
    create_noisy_run,
    generate_noisy_steps,
    make_run,
    make_start_event,
    make_step_event,
    make_validation_event,
    record_events,
)
from webapp.runs import charts, curves
from webapp.runs.curve_models import CurveSnapshot
from webapp.runs.curves import load_curves
from webapp.runs.downsampling import MAX_POINTS, Track

pytestmark = pytest.mark.django_db


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.integers(1, 3000), st.integers(7, 900), st.integers(0, 99))
def test_each_downsampled_point_has_the_mean_min_and_max_of_its_steps(length, batch_size, seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(length) < 0.1, np.nan, rng.normal(size=length)).astype(np.float32)
    values[0] = 1
    rows = [(index + 1, index, {"x": None if np.isnan(value) else float(value)}) for index, value in enumerate(values)]
    track = Track()
    for first in range(0, length, batch_size):
        track.extend(rows[first : first + batch_size])
    assert min(length, MAX_POINTS // 2) <= len(track) <= MAX_POINTS
    assert (track.steps[0], track.steps[-1]) == (0, length - 1)
    buckets = [part[~np.isnan(part)] for part in np.split(values, track.steps[:-1] + 1)]
    expected = [(part.mean(), part.min(), part.max()) if len(part) else [np.nan] * 3 for part in buckets]
    np.testing.assert_allclose(
        [track.compute_means("x")[0], *track.get_extremes("x")[0]], np.transpose(expected), atol=1e-5
    )


def test_a_spike_of_one_step_survives_downsampling():
    events = [
        make_step_event(n, scale=(30, 900 if n == 1234 else 60, 120), loss=0.01 if n == 77 else 1) for n in range(3000)
    ]
    loaded = load_curves(record_events(make_run(), [make_start_event(), *events]))
    scale = charts.build_figure("scale", loaded)
    losses = charts.build_figure("losses", loaded)
    assert len(scale["steps"]) <= MAX_POINTS
    assert scale["lines"][1]["high"].max() == 900
    assert 1234 <= scale["steps"][scale["lines"][1]["high"].argmax()] < 1234 + loaded.training.stride
    assert losses["lines"][0]["low"].min() == pytest.approx(0.01)


def test_reading_a_long_run_parses_only_the_events_after_its_snapshot(monkeypatch, django_assert_num_queries):
    run = create_noisy_run(2000, 3)
    record_events(run, generate_noisy_steps(range(2000, 2100), 3), batch_size=3)
    parsed_events = []
    monkeypatch.setattr(
        curves, "make_step_row", lambda event, row=curves.make_step_row: parsed_events.append(event) or row(event)
    )
    with django_assert_num_queries(2):
        assert load_curves(run).training.steps[-1] == 2099
    assert 0 < len(parsed_events) < curves.SNAPSHOT_INTERVAL


@pytest.mark.parametrize("checkpoint", [0, 301, 998])
def test_a_resume_discards_exactly_the_steps_after_its_checkpoint(checkpoint):
    checkpointed_events = [
        make_start_event(),
        *(make_step_event(n, loss=n) for n in range(checkpoint + 1)),
        make_validation_event(checkpoint, 0.2),
    ]
    discarded_events = [
        *(make_step_event(n, loss=1e6) for n in range(checkpoint + 1, 1100)),
        make_validation_event(1099, 0.9),
    ]
    repeated_events = [make_step_event(n, loss=n) for n in range(checkpoint + 1, 1200)]
    resumed = record_events(make_run(), checkpointed_events + discarded_events, batch_size=70)
    record_events(
        resumed,
        [{"kind": "resume", "step": checkpoint, "kept": len(checkpointed_events)}, *repeated_events],
        batch_size=70,
    )
    uninterrupted = record_events(make_run(), checkpointed_events + repeated_events)
    actual = load_curves(resumed)
    expected = load_curves(uninterrupted)
    np.testing.assert_array_equal(actual.training.steps, expected.training.steps)
    np.testing.assert_allclose(actual.training.series["total_loss"], expected.training.series["total_loss"])
    assert actual.validation.compute_means("ap50").tolist() == [[pytest.approx(0.2)]]


def test_the_final_validation_replaces_one_at_the_same_step():
    run = record_events(
        make_run(),
        [
            make_start_event(),
            make_step_event(0),
            make_validation_event(1, 0.25),
            make_validation_event(2, 0.25),
            make_validation_event(2, 0.75),
        ],
    )
    assert load_curves(run).validation.compute_means("ap50").tolist() == [[0.25, 0.75]]


def test_a_snapshot_of_another_version_is_rebuilt_from_the_events(monkeypatch):
    run = create_noisy_run(50, 3)
    monkeypatch.setattr(curves, "SNAPSHOT_VERSION", 2)
    assert CurveSnapshot.objects.count() == 1
    assert len(load_curves(run).training) == 50


def test_a_poll_sends_only_the_new_points(client):
    run = create_noisy_run(20, 3, status="running")
    first = client.get(f"/runs/{run.pk}/live").json()
    cursor = {"seq": first["seq"], "edition": first["curves"]["edition"], "points": 20}
    assert "curves" not in client.get(f"/runs/{run.pk}/live", cursor).json()
    record_events(run, generate_noisy_steps([20, 21], 3))
    assert client.get(f"/runs/{run.pk}/live", cursor).json()["curves"]["figures"]["scale"]["steps"] == [19, 20, 21]
    record_events(run, generate_noisy_steps(range(22, 500), 3))
    assert client.get(f"/runs/{run.pk}/live", cursor).json()["curves"]["since"] == 0


def test_the_csv_holds_every_step_with_its_validation(client):
    events = [make_step_event(n, scale=(n, 2, None)) for n in range(1000)]
    run = record_events(
        make_run(), [make_start_event(), *events[:501], make_validation_event(500, 0.25), *events[501:]]
    )

    def fetch_rows(**query):
        return list(csv.DictReader(io.StringIO(client.get(f"/runs/{run.pk}/curves.csv", query).getvalue().decode())))

    all_rows = fetch_rows()
    assert [row["scale_P0"] for row in all_rows] == [str(n) for n in range(1000)]
    assert {row["step"]: row["val_ap50"] for row in all_rows if row["val_ap50"]} == {"500": "0.25"}
    assert fetch_rows(chart="scale")[7] == {"step": "7", "scale_P0": "7", "scale_P1": "2", "scale_P2": ""}
    assert client.get(f"/runs/{run.pk}/curves.csv?chart=nothing").status_code == 404
