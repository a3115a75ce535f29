"""Writes a TensorBoard event file."""

from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event as TensorBoardEvent
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from detector.events import Event
from detector.metric_export.writer import RunDescription, extract_scalars


class TensorBoardWriter:
    """Replaces the file of an earlier export of the same run, and leaves all other files in `directory`."""

    def __init__(self, directory: str, run: RunDescription) -> None:
        path = Path(directory).expanduser()
        path.mkdir(parents=True, exist_ok=True)
        suffix = f".immlab-{run.identifier}"
        for previous_file in path.glob(f"events.out.tfevents.*{suffix}"):
            previous_file.unlink()
        self._writer = EventFileWriter(str(path), filename_suffix=suffix)

    def write_events(self, events: Sequence[Event]) -> None:
        for event in events:
            if scalars := extract_scalars(event):
                values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
                self._writer.add_event(
                    TensorBoardEvent(summary=Summary(value=values), wall_time=event.time, step=event.step)
                )
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
