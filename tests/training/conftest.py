import json

import pytest
import safetensors.torch
import timm
import torch

from detector.data.synthetic import generate_dataset
from detector.recipe import build_recipe
from detector.training.run import train


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return generate_dataset(tmp_path_factory.mktemp("data") / "shapes", images=36)


def write_random_weights(name, directory):
    """For tests of mechanics rather than of accuracy."""
    path = directory / f"{name}.safetensors"
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model(name).state_dict(), path)
    return path


@pytest.fixture(scope="session")
def toy_backbone(tmp_path_factory):
    return write_random_weights("test_efficientnet", tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="session")
def toy_transformer(tmp_path_factory):
    return write_random_weights("test_vit", tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="session")
def toy(toy_backbone):
    return {"backbone": str(toy_backbone), "width": 16, "image_size": 96, "batch_size": 8, "epochs": 2, "device": "cpu"}


@pytest.fixture
def train_toy(shapes, toy, toy_transformer, tmp_path):
    def run(name="default", values=None, out="run", data=shapes, **options):
        pair = {"backbone": str(toy_transformer), "detail_backbone": toy["backbone"]} if name == "accurate" else {}
        train(data, build_recipe(name, toy | pair | (values or {})), tmp_path / out, **options)
        return tmp_path / out

    return run


def read_events(run, kind=None):
    everything = [json.loads(line) for line in (run / "events.jsonl").read_text().splitlines()]
    return [event for event in everything if kind in (None, event["kind"])]


def read_summary(run):
    return json.loads((run / "summary.json").read_text())


def read_weights(run):
    return safetensors.torch.load_file(run / "model.safetensors")


def have_same_weights(a, b):
    first, second = read_weights(a), read_weights(b)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
