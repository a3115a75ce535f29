"""The supervisor with a real training process, on the shared server."""

import resource
import signal

import pytest

from detector.model_card import read_card
from tests.fixtures.data import TINY
from tests.helpers import wait_until
from tests.platform.journey import write_damaged_backbone

LONG_RUN = TINY | {"epochs": 10_000}


@pytest.fixture
def training(stack, synthetic_directory):
    """Yield the API path of a run that is training, its dataset's id and its directory."""
    dataset = stack.add_dataset(synthetic_directory)
    old_directories = set(stack.home.glob("runs/*"))
    run = stack.launch(dataset, LONG_RUN)
    wait_for_step(stack, run, 2)
    (run_directory,) = set(stack.home.glob("runs/*")) - old_directories
    yield run, dataset, run_directory
    stack.api.delete(run)
    wait_until(
        lambda: not list_trainers(stack) and not run_directory.exists(), what="the process and its files to be removed"
    )


def list_trainers(stack):
    return stack.list_processes("train", "--out")


def wait_for_step(stack, run, step):
    return wait_until(lambda: (state := stack.wait(run, "running"))["step"] >= step and state)


def assert_steps_are_consecutive(stack, run):
    steps = [event["step"] for event in stack.fetch_events(run) if event["kind"] == "step"]
    assert steps == list(range(len(steps)))


def test_a_run_detects_stops_and_resumes_and_outlives_its_dataset(stack, training, synthetic_directory):
    run, dataset, run_directory = training
    image = next(synthetic_directory.rglob("*.jpg")).read_bytes()
    assert stack.api.post(f"{run}/detect", files={"image": image}).json()["width"] > 0

    stack.post(f"{run}/stop")
    stopped = stack.wait(run, "stopped")
    assert read_card(run_directory).step == stopped["step"] + 1
    assert not list_trainers(stack)

    stack.post(f"{run}/resume")
    wait_for_step(stack, run, stopped["step"] + 3)
    assert_steps_are_consecutive(stack, run)

    assert stack.api.delete(f"/api/datasets/{dataset}").status_code == 409
    stack.post(f"{run}/stop")
    stack.wait(run, "stopped")
    assert stack.api.delete(f"/api/datasets/{dataset}").is_success
    assert stack.api.post(f"{run}/detect", files={"image": image}).is_success


def test_a_full_disk_fails_the_run_and_keeps_its_checkpoint(stack, training):
    run, _, run_directory = training
    # To this process alone, the disk has no space for a checkpoint.
    trainer = list_trainers(stack)[0]
    trainer.rlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    trainer.send_signal(signal.SIGTERM)

    failed = stack.wait(run, "failed")
    assert "the disk is full" in failed["error"]
    assert failed["error"] in stack.get(f"{run}/log")["log"]
    assert read_card(run_directory).step <= failed["step"]
    assert not list(run_directory.glob("*partial*"))


def test_a_backbone_that_cannot_be_loaded_fails_the_run_with_its_name(stack, synthetic_directory, tmp_path):
    run = stack.launch(stack.add_dataset(synthetic_directory), TINY | write_damaged_backbone(tmp_path))
    assert "test_efficientnet.safetensors" in stack.wait(run, "failed")["error"]
    assert "Traceback" not in stack.get(f"{run}/log")["log"]
    stack.api.delete(run)


def test_a_diverged_run_fails_and_its_page_names_the_learning_rate(stack, synthetic_directory):
    run = stack.launch(stack.add_dataset(synthetic_directory), TINY | {"epochs": 10, "learning_rate": 1})
    failed = stack.wait(run, "failed")
    assert "learning_rate" in failed["error"]
    assert stack.fetch_events(run)[-1]["code"] == "diverged"
    page = stack.api.get(f"/runs/{failed['id']}").text
    assert "Training diverged." in page
    assert "Unused predictors." not in page
    stack.api.delete(run)
