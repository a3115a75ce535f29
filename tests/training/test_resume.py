"""Stops, kills and failures lose nothing."""

import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from filelock import FileLock

from detector.data.synthetic import generate_dataset
from detector.errors import InputError, TrainingError
from detector.model.store import read_tensors, write_tensors
from detector.training.process import translate_errors
from tests.helpers import wait_until
from tests.training.conftest import have_same_weights, read_events, read_summary, read_weights


def read_curves(run):
    deterministic_keys = ("step", "losses", "predictors", "ap", "loss", "learning_rate")
    return [
        [event.get(key) for key in deterministic_keys]
        for event in read_events(run)
        if event["kind"] in ("step", "validation")
    ]


def stop_at_call(count):
    calls = itertools.count()
    return lambda: next(calls) >= count


def build_command(data, out, values, *more):
    settings = [word for key, value in values.items() for word in ("--set", f"{key}={value}")]
    return [sys.executable, "-m", "webapp.cli", "train", str(data), "--out", str(out), *settings, *more]


@pytest.mark.parametrize("name", ["default", "accurate", "thesis", "thesis-full", "faster-rcnn"])
def test_a_run_that_is_stopped_again_and_again_ends_the_same(train_toy, name):
    uninterrupted = train_toy(name, {"epochs": 4}, out="uninterrupted")
    for attempt in itertools.count():
        run = train_toy(name, {"epochs": 4}, resume=True, should_stop=stop_at_call(4 + 3 * attempt))
        if (run / "summary.json").exists():
            break
    assert attempt >= 2
    assert have_same_weights(uninterrupted, run)
    assert read_curves(uninterrupted) == read_curves(run)
    assert read_summary(uninterrupted)["predictors"] == read_summary(run)["predictors"]


def test_the_command_survives_a_kill_and_a_ctrl_c(train_toy, shapes, toy, tmp_path):
    values = toy | {"epochs": 30}
    run = tmp_path / "interrupted"
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    for steps, signal_number, code in ((10, signal.SIGKILL, -signal.SIGKILL), (50, signal.SIGINT, 3)):
        process = subprocess.Popen(build_command(shapes, run, values, "--resume"), env=environment)
        log = run / "events.jsonl"
        wait_until(lambda log=log, steps=steps: log.exists() and log.read_text().count('"kind":"step"') > steps)
        process.send_signal(signal_number)
        assert process.wait() == code
    with log.open("a") as file:
        file.write('{"seq": 9999, "cut sh')
    subprocess.run(build_command(shapes, run, {}, "--resume"), check=True, env=environment)
    uninterrupted = train_toy(values=values)
    assert have_same_weights(uninterrupted, run)
    assert read_curves(uninterrupted) == read_curves(run)
    seqs = [event["seq"] for event in read_events(run)]
    assert seqs == sorted(set(seqs))


def test_the_command_leaves_a_model_that_detects_without_loading_torch(shapes, toy, tmp_path):
    environment = os.environ | {"IMMLAB_CACHE": str(tmp_path / "cache")}
    subprocess.run(build_command(shapes, tmp_path / "run", toy), check=True, env=environment)
    program = "import sys, detector; detector.Detector.load(sys.argv[1], device='cpu'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "run"], env=environment) == b"False\n"


def test_two_processes_share_each_batch_and_resume(train_toy):
    single_process = train_toy(values={"epochs": 25}, out="single_process")
    received_events = []
    values = {"epochs": 25, "processes": 2}
    run = train_toy(
        values=values, listener=received_events.append, should_stop=lambda: any(e["step"] for e in received_events)
    )
    assert received_events[-1]["kind"] == "stopped"
    train_toy(values=values, resume=True, listener=received_events.append)
    assert received_events[-1]["kind"] == "end"
    assert [event["boxes"] for event in read_events(run, "step")] == [
        event["boxes"] for event in read_events(single_process, "step")
    ]
    assert read_events(run, "step")[-1]["losses"]["total"] < read_events(run, "step")[0]["losses"]["total"]


def test_two_processes_keep_step_under_a_time_budget(train_toy, tmp_path):
    """Only the first one validates, and what that costs decides when the next is due."""
    data = generate_dataset(tmp_path / "many", images=320)
    values = {"epochs": None, "minutes": 0.35, "processes": 2, "image_size": 384, "width": 96, "batch_size": 2}
    run = train_toy(values=values, data=data)
    assert read_events(run)[-1]["kind"] == "end"
    assert read_summary(run)["steps"] == len(read_events(run, "step"))


def test_a_run_is_never_overwritten_or_mixed_with_another(train_toy, synthetic_directory):
    run = train_toy(should_stop=stop_at_call(6))
    with pytest.raises(InputError, match="already holds a run"):
        train_toy()
    with pytest.raises(InputError, match="seed was 0"):
        train_toy(values={"seed": 1}, resume=True)
    with pytest.raises(InputError, match="images or labels differ"):
        train_toy(data=synthetic_directory, resume=True)
    with FileLock(run / ".lock"), pytest.raises(InputError, match="another process"):
        train_toy(resume=True)
    assert read_summary(train_toy(resume=True))["steps"] == 8


def test_a_full_disk_fails_clearly_and_keeps_the_checkpoint(train_toy, shapes, toy):
    run = train_toy(should_stop=stop_at_call(6))
    before = (run / "model.safetensors").read_bytes()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    failed = subprocess.run(
        build_command(shapes, run, {}, "--resume"), preexec_fn=limit_files, capture_output=True, text=True
    )
    assert failed.returncode == 1
    assert "disk is full" in failed.stderr
    assert "Traceback" not in failed.stderr
    assert (run / "model.safetensors").read_bytes() == before
    assert have_same_weights(train_toy(resume=True), train_toy(out="uninterrupted"))


def test_a_loss_that_is_not_finite_fails_the_run_and_keeps_the_checkpoint(train_toy, tmp_path, monkeypatch):
    monkeypatch.setattr("detector.training.optimizer.Optimizer.compute_learning_rate", lambda *_: 1e30)
    with pytest.raises(TrainingError, match="learning_rate"):
        train_toy()
    assert read_events(tmp_path / "run")[-1]["kind"] == "error"
    assert all(x.isfinite().all() for x in read_weights(tmp_path / "run").values())


def test_images_that_vanish_fail_the_run_by_name(train_toy, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "doomed")
    with pytest.raises(InputError, match="synthetic-000"):
        train_toy(data=data, listener=lambda event: event["kind"] == "start" and shutil.rmtree(data))


def test_running_out_of_memory_gives_advice(tmp_path):
    with pytest.raises(TrainingError, match="Lower batch_size"), translate_errors(tmp_path):
        torch.empty(1 << 58, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"backbone": "no_such_net"}, "neither the name of a timm model"),
        ({"backbone": "test_efficientnet.no_such_weights"}, "`backbone` option"),
        ({"backbone": "missing.safetensors"}, "no such file"),
        ({"start_from": "missing"}, "no such run directory"),
        ({"device": "cuda:99"}, "set device=cpu"),
    ],
)
def test_what_cannot_be_had_is_named_and_the_directory_stays_usable(train_toy, values, words):
    with pytest.raises(InputError, match=words):
        train_toy(values=values)
    assert json.loads((train_toy() / "recipe.json").read_text())["device"] == "cpu"


@pytest.mark.parametrize(("release", "has_reach_loss"), [(2, False), (3, True)])
def test_a_run_of_an_earlier_release_keeps_its_loss_terms_and_logs_what_changed(train_toy, release, has_reach_loss):
    run = train_toy(should_stop=stop_at_call(6))
    tensors, metadata = read_tensors(run / "resume.safetensors")
    state = json.loads(metadata["immlab"]) | {"version": 2}
    del state["revision"]
    write_tensors(run / "resume.safetensors", tensors, json.dumps(state))
    (run / "recipe.json").write_text(json.dumps(json.loads((run / "recipe.json").read_text()) | {"version": release}))
    train_toy(resume=True)
    assert ("reach" in read_events(run, "step")[-1]["losses"]) == has_reach_loss
    notice = read_events(run, "notice")[-1]
    assert notice["code"] == "earlier_release"
    assert f"immlab 0.{release}" in notice["message"]
    assert ("reach loss" in notice["message"]) != has_reach_loss
