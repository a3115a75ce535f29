"""Kills parts of a running installation at random, and checks that the results of training are unchanged.

python -m tests.platform.soak [--kills 20] [--seed 0] [--postgres]

Each run must end with the same weights, bit for bit, and the same curves as an uninterrupted run.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import psutil
from safetensors.numpy import load_file

from detector.data.synthetic import generate_dataset
from tests.helpers import wait_until
from tests.services import Postgres, Redis
from tests.stack import Stack

TARGETS = ("training", "worker", "web", "redis", "all")
RECIPE = {
    "backbone": "mobilenetv4_conv_small.e2400_r224_in1k",
    "image_size": 96,
    "batch_size": 8,
    "predictors": 3,
    "trainable_blocks": 2,
    "device": "cpu",
}
CLOCK_FIELDS = {"seq", "time", "seconds_left", "images_per_second"}


class Installation:
    """A web server, Redis and two training workers, so that a second worker could always claim the run too early."""

    def __init__(self, stack, redis, postgres):
        self.stack = stack
        self.redis = redis
        self.postgres = postgres
        self.max_trainer_count = 0
        self.workers = [self.start_worker() for _ in range(2)]
        self.importer = stack.spawn("worker", "--queue", "interactive")

    def start_worker(self):
        return self.stack.spawn("worker", "--queue", "train")

    def list_trainers(self):
        """Return the training processes, including orphans but not their data loaders."""
        processes = []
        for process in psutil.process_iter(["cmdline"]):
            arguments = process.info["cmdline"] or []
            if "--out" in arguments and any(argument.startswith(str(self.stack.home)) for argument in arguments):
                processes.append(process)
        pids = {process.pid for process in processes}
        with suppress(psutil.NoSuchProcess):
            return [process for process in processes if process.ppid() not in pids]
        return []

    def poll_run(self, run):
        self.max_trainer_count = max(self.max_trainer_count, len(self.list_trainers()))
        try:
            state = self.stack.get(run)
        except httpx2.HTTPError:
            return {"status": "unknown"}
        assert state["status"] != "failed", state["error"]
        return state

    def wait_for_step(self, run):
        """Wait for a new training step. Return False if the run has finished instead."""
        min_step_time = time.time() + 0.1  # Steps from before a kill may not be in the database yet.

        def has_progressed():
            state = self.poll_run(run)
            if state["status"] == "running":
                latest = self.stack.get(f"{run}/events", after=state["last_seq"] - 1)["events"]
                return any(event["kind"] == "step" and event["time"] > min_step_time for event in latest) and state
            return state["status"] == "finished" and state

        return wait_until(has_progressed, 300, "training to continue")["status"] != "finished"

    def kill(self, target):
        trainers = self.list_trainers()
        busy = [worker for worker in self.workers if worker.pid in {trainer.ppid() for trainer in trainers}]
        workers = {"worker": busy or self.workers[:1], "all": self.workers}.get(target, [])
        for process in [*workers, *(trainers if target in ("training", "all") else [])]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if target in ("web", "all"):
            self.stack.server.kill()
            self.stack.server.wait()
        if target in ("redis", "all"):
            self.redis.kill()
        if target == "all" and self.postgres:
            self.postgres.kill()
            self.postgres.start()
        if target in ("redis", "all"):
            self.redis.start()
        if target in ("web", "all"):
            self.stack.start()
        self.workers = [self.start_worker() if worker in workers else worker for worker in self.workers]


def extract_curves(events):
    curve_events = [event for event in events if event["kind"] in ("step", "validation")]
    return [{key: value for key, value in event.items() if key not in CLOCK_FIELDS} for event in curve_events]


def list_differences(stack, run, directory, reference):
    """Return the names of the results in which a run differs from the uninterrupted reference run."""
    database_curves, file_curves, expected_curves = (
        extract_curves(events) for events in (stack.fetch_events(run), read_events(directory), read_events(reference))
    )
    checks = {
        "weights": read_weights(directory) == read_weights(reference),
        "curves in the database": database_curves == expected_curves,
        "curves in events.jsonl": file_curves == expected_curves,
    }
    return [name for name, is_equal in checks.items() if not is_equal]


def read_weights(directory):
    return {name: array.tobytes() for name, array in load_file(directory / "model.safetensors").items()}


def read_events(directory):
    return [json.loads(line) for line in (directory / "events.jsonl").read_text().splitlines()]


def run_soak_test(directory, targets, *, seed=0, epochs=40, postgres=False, env=None):
    """Kill each of `targets` in turn and return the faults. Launch another run whenever one finishes first."""
    rng = random.Random(seed)
    faults = []
    targets = list(targets)
    recipe = RECIPE | {"epochs": epochs}
    with ExitStack() as exit_stack:
        redis = exit_stack.enter_context(Redis())
        database = exit_stack.enter_context(Postgres()) if postgres else None
        env = {"IMMLAB_BROKER_URL": redis.url, "IMMLAB_CHECKPOINT_SECONDS": "1", "OMP_NUM_THREADS": "1"} | (env or {})
        env |= {"IMMLAB_DATABASE_URL": database.url} if database else {}
        stack = exit_stack.enter_context(Stack(directory / "home", env, ["--no-workers"]))
        installation = Installation(stack, redis, database)
        dataset = stack.add_dataset(generate_dataset(directory / "data", images=64))
        stack.wait(stack.launch(dataset, recipe), "finished")
        known_directories = set((stack.home / "runs").iterdir())
        (reference,) = known_directories
        while targets:
            run = stack.launch(dataset, recipe)
            is_running = installation.wait_for_step(run)
            while is_running and targets:
                time.sleep(rng.uniform(0, 2))
                target = targets.pop(0)
                step = installation.poll_run(run).get("step", 0)
                kill_time = time.monotonic()
                installation.kill(target)
                is_running = installation.wait_for_step(run)
                print(
                    f"killed {target:8} at step {step:4}; resumed {time.monotonic() - kill_time:4.1f} s later",
                    flush=True,
                )
            wait_until(lambda run=run: installation.poll_run(run)["status"] == "finished", 600, "the run to finish")
            (run_directory,) = set((stack.home / "runs").iterdir()) - known_directories
            known_directories.add(run_directory)
            mismatches = list_differences(stack, run, run_directory, reference)
            print(
                f"{run}: {'different ' + ', '.join(mismatches) if mismatches else 'the same weights and curves'}",
                flush=True,
            )
            faults += [f"{run}: {name}" for name in mismatches]
        if installation.max_trainer_count != 1:
            faults.append(f"{installation.max_trainer_count} training processes at once")
        return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--postgres", action="store_true", help="use PostgreSQL, and kill it too with `all`")
    options = parser.parse_args()
    targets = [TARGETS[index % len(TARGETS)] for index in range(options.kills)]
    random.Random(options.seed).shuffle(targets)
    with tempfile.TemporaryDirectory() as directory:
        faults = run_soak_test(Path(directory), targets, seed=options.seed, postgres=options.postgres)
    print(f"{options.kills} kills: {'; '.join(faults) or 'nothing lost, repeated or run twice'}")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
