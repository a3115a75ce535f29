import json
import tarfile
from pathlib import Path

import pytest

from detector.event_log import EventLog, EventTail
from detector.events import NoticeEvent, PhaseCode, PhaseEvent, StepEvent, StoppedEvent, event_to_dict
from tests.pages.history import create_noisy_run, make_run
from webapp.cli.train_display import TrainingDisplay
from webapp.runs.curve_models import CurveSnapshot
from webapp.runs.curves import load_curves
from webapp.runs.events import store_events

FIRST_LINE = b'{"seq": 1, "kind": "stopped"}\n'
STORED_HOMES = sorted((Path(__file__).parent / "stored_homes").glob("*.tar.xz"))


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "events.jsonl"


def emit_steps(log, steps):
    log.emit_all([StepEvent(step=step, progress=step / 100, losses={"total": 1.0}, predictors={}) for step in steps])


def copy_steps(tail, run):
    """Store the unread events, and return the step numbers that the database then holds."""
    while events := tail.read():
        store_events(run, events)
    return list(run.events.filter(kind="step").order_by("seq").values_list("step", flat=True))


def test_a_partial_line_is_read_once_it_is_complete(log_path):
    tail = EventTail(log_path)
    assert tail.read() == []
    log_path.write_bytes(FIRST_LINE + b'{"se')
    assert tail.read() == [StoppedEvent(seq=1)]
    assert tail.read() == []
    log_path.write_bytes(FIRST_LINE + b'{"seq": 2, "kind": "stopped"}\n')
    assert tail.read() == [StoppedEvent(seq=2)]


def test_steps_after_the_checkpoint_are_replaced_not_repeated(log_path, run):
    tail = EventTail(log_path)
    emit_steps(EventLog(log_path, 0, 0, None), range(6))
    assert copy_steps(tail, run) == [0, 1, 2, 3, 4, 5]

    # The file is truncated and grows past its old length, all between two reads.
    emit_steps(EventLog(log_path, 3, 3, None), range(3, 12))
    assert copy_steps(tail, run) == list(range(12))
    assert (run.step, run.progress) == (11, 0.11)


def test_events_that_the_file_lost_in_a_power_cut_are_replaced(log_path, run):
    emit_steps(EventLog(log_path, 0, 0, None), range(8))
    copy_steps(EventTail(log_path), run)
    log_path.write_bytes(b"".join(log_path.read_bytes().splitlines(keepends=True)[:4]) + b"\0\0\0")

    tail = EventTail(log_path)
    copy_steps(tail, run)
    tail.reserve(run.last_seq, run.step)
    emit_steps(EventLog(log_path, 3, 3, None), range(3, 10))

    assert copy_steps(tail, run) == list(range(10))
    assert [json.loads(line)["kind"] for line in log_path.read_text().splitlines()].count("stopped") == 0


@pytest.mark.parametrize(
    ("ending", "is_invalid"),
    [
        (b'{"se', False),
        (b"\0\0\n", True),
        (b"[]\n", True),
        (b'{"seq": "2", "kind": "stopped"}\n', True),
        (b'{"kind": "stopped"}\n', True),
        (b'{"seq": 2, "kind": "resume"}\n', True),
    ],
)
def test_an_invalid_line_ends_the_log_and_is_distinguished_from_a_partial_one(log_path, ending, is_invalid):
    log_path.write_bytes(FIRST_LINE + ending)
    tail = EventTail(log_path)
    assert list(tail) == [StoppedEvent(seq=1)]
    assert bool(tail.error) == is_invalid


@pytest.mark.parametrize("archive_path", STORED_HOMES, ids=lambda path: path.name)
def test_the_events_of_earlier_releases_decode_with_every_field(archive_path, log_path):
    with tarfile.open(archive_path) as archive:
        logs = [archive.extractfile(member).read() for member in archive if member.name.endswith("events.jsonl")]
    assert logs
    for content in logs:
        log_path.write_bytes(content)
        for line, event in zip(content.splitlines(), EventTail(log_path), strict=True):
            assert json.loads(line).items() <= event_to_dict(event).items()


def test_a_listener_gets_each_event_as_the_dict_that_is_written(log_path):
    received = []
    log = EventLog(log_path, 0, 7, received.append)
    log.emit(NoticeEvent(code="horizontal_flip", message="horizontal_flip=false"))
    assert received == [json.loads(log_path.read_text())]
    assert (received[0]["kind"], received[0]["seq"], received[0]["step"]) == ("notice", 1, 7)


def test_a_notice_is_shown_once_on_the_page_and_by_the_command(client, log_path, capsys):
    log = EventLog(log_path, 0, 0, TrainingDisplay(Path("data"), Path("run")))
    for _ in range(2):
        log.emit(NoticeEvent(code="horizontal_flip", message="horizontal_flip=false: <b> mirrors [d]"))
    assert "horizontal_flip=false: <b> mirrors [d]" in capsys.readouterr().err
    run = make_run()
    store_events(run, list(EventTail(log_path)))
    assert client.get(f"/runs/{run.pk}").text.count("horizontal_flip=false: &lt;b&gt; mirrors [d]") == 1


@pytest.mark.parametrize(
    ("code", "expected"),
    [(PhaseCode.DOWNLOAD_BACKBONE, "Any (1.0\xa0KB of 2.0\xa0KB)"), (PhaseCode.VALIDATE, "Any (1,024 of 2,048)")],
)
def test_the_code_of_a_phase_decides_its_unit(run, code, expected):
    store_events(run, [PhaseEvent(seq=1, code=code, name="any", done=1024, total=2048)])
    assert run.message == expected


def test_the_curves_of_an_ended_run_are_rebuilt_once_after_an_upgrade(db, django_assert_num_queries):
    run = create_noisy_run(40, 3)
    CurveSnapshot.objects.all().delete()
    load_curves(run)
    with django_assert_num_queries(1):
        assert len(load_curves(run).training) == 40
