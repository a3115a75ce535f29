"""Synthetic event histories of any length, in the format that training writes. The benchmarks use them too."""

import itertools

import numpy as np

from detector.events import event_from_dict
from detector.recipe import build_recipe
from webapp.runs.events import store_events
from webapp.runs.models import Run

BINS = np.linspace(3, 8.5, 40).round(3).tolist()


def make_run(values=None, **fields):
    recipe = build_recipe("default", {"predictors": 3} | (values or {})).model_dump(mode="json")
    defaults = {"name": "a run", "dataset_name": "shapes", "status": "finished", "recipe": recipe}
    return Run.objects.create(**defaults | fields)


def make_start_event(predictors=3):
    gaussian = np.exp(-((np.array(BINS) - 6) ** 2))
    return {
        "kind": "start",
        "step": 0,
        "device": "cpu",
        "classes": ["thing"],
        "image_size": 320,
        "predictors": [{"stride": 32, "index": index} for index in range(predictors)],
        "density": {
            "log2_width": BINS,
            "log2_height": BINS,
            "counts": (50 * np.outer(gaussian, gaussian)).astype(int).tolist(),
        },
        "previews": [],
    }


def make_step_event(step_number, scale=(30, 60, 120), aspect=None, match=None, loss=1.0, spread=None):
    scale = list(scale)
    aspect = list(aspect or [1] * len(scale))
    match = list(match or [1 / len(scale)] * len(scale))
    shapes = {"scale": scale, "aspect_ratio": aspect, "width": scale, "height": scale, "match_ratio": match}
    matched = {"sampled_share": match, "matched_scale": scale, "matched_aspect_ratio": aspect}
    return {
        "kind": "step",
        "step": step_number,
        "epoch": step_number / 100,
        "progress": 0.5,
        "seconds_left": 90,
        "images_per_second": 100,
        "learning_rate": 0.001,
        "max_iou": 0.5,
        "losses": {"total": loss, "class": 0.5, "box": 0.5},
        "predictors": shapes | matched | ({"size_spread": list(spread)} if spread else {}),
    }


def make_validation_event(step_number, ap50=0.5, loss=1.0, sample=False):
    scores = {"ap": ap50 / 2, "ap50": ap50, "max_iou": 0.6, "loc_loss": 0.2, "loss": loss}
    return {
        "kind": "validation",
        "step": step_number,
        "epoch": step_number / 100,
        "previews": [],
        "sample": sample,
        **scores,
    }


def generate_noisy_steps(step_numbers, predictors, seed=0):
    rng = np.random.default_rng(seed)
    base_values = np.outer([1, 0.01, 0.001], np.geomspace(30, 200, predictors))
    for step_number in step_numbers:
        scale, aspect, match = (base_values * rng.uniform(0.9, 1.1, base_values.shape)).round(4).tolist()
        yield make_step_event(step_number, scale, aspect, match, loss=round(rng.uniform(1, 2), 4))


def record_events(run, events, batch_size=1000):
    """Store `events` as a worker does, with sequence numbers that continue from the run's last one."""
    sequenced_events = (event | {"seq": seq, "time": 1e9 + seq} for seq, event in enumerate(events, run.last_seq + 1))
    while chunk := list(itertools.islice(sequenced_events, batch_size)):
        store_events(run, list(map(event_from_dict, chunk)))
    return run


def create_noisy_run(steps, predictors, **fields):
    run = make_run({"predictors": predictors}, **fields)
    return record_events(
        run, itertools.chain([make_start_event(predictors)], generate_noisy_steps(range(steps), predictors))
    )
