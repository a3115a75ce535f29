"""Writes and reads a run's events.jsonl, which holds one event on each line. Needs no torch."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import msgspec

from detector.events import Event, Listener, ResumeEvent, StoppedEvent, decode_event, event_to_dict

READ_BYTES = 4 << 20

# msgspec writes NaN, which browsers reject, as null.
_encode_lines = msgspec.json.Encoder().encode_lines


class EventTail:
    """Reads a log incrementally while training appends to it, or truncates it on resuming."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.seq = 0  # of the last event read
        self.error = ""  # why the next line, though complete, is not a valid event
        self._offset = 0  # in bytes, of the end of `_last_line`
        self._last_line = b""

    def read(self) -> list[Event]:
        """Return the next events, up to `READ_BYTES` of them. After a truncation, start again from the first."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset - len(self._last_line))
                chunk = file.read(len(self._last_line) + READ_BYTES)
        except FileNotFoundError:
            return []
        if not chunk.startswith(self._last_line):
            self.seq = 0
            self._offset = 0
            self._last_line = b""
            return self.read()
        *lines, partial_line = chunk[len(self._last_line) :].split(b"\n")
        self.error = f"it is longer than {READ_BYTES} bytes" if len(partial_line) == READ_BYTES else ""
        events = []
        for line in lines:
            try:
                event = decode_event(line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                self.error = str(error)
                break
            if not event.seq:
                self.error = "it has no `seq`"
                break
            events.append(event)
            self.seq = event.seq
            self._offset += len(line) + 1
            self._last_line = line + b"\n"
        return events

    def __iter__(self) -> Iterator[Event]:
        """Yield every unread event that the file holds now."""
        return chain.from_iterable(iter(self.read, []))

    def reserve(self, seq: int, step: int) -> None:
        """Make training number its events after `seq`. Call this at the end of the file, while nothing trains.

        After a power cut or a restore, a reader may hold events that the file has lost. If their numbers were
        reused, the new events would be skipped as duplicates. Training drops the appended line when it resumes.
        """
        if self.seq < seq:
            with self.path.open("ab") as file:
                file.truncate(self._offset)
                file.write(_encode_lines([StoppedEvent(seq=seq, step=step, time=time.time())]))


class EventLog:
    """Appends to a log, after truncating it to `kept_seq`, the last event that the checkpoint covers.

    Sequence numbers are never reused, so a reader's cursor stays valid. A `ResumeEvent` says what to drop.
    `listener` is called with each event as a dict.
    """

    def __init__(self, path: Path, kept_seq: int, step: int, listener: Listener | None) -> None:
        self.path = path
        self.step = step
        self.listener = listener
        tail = EventTail(path)
        kept_count = sum(event.seq <= kept_seq for event in tail)
        self.seq = max(kept_seq, tail.seq)
        with path.open("a+b") as file:
            file.seek(0)
            file.truncate(sum(map(len, islice(file, kept_count))))
        if self.seq:
            self.emit(ResumeEvent(kept=kept_seq))

    def emit(self, event: Event) -> None:
        """Append `event`, after setting its `seq`, its `step` to `self.step`, and its `time` to now."""
        event.step = self.step
        event.time = time.time()
        self.emit_all([event])

    def emit_all(self, events: Sequence[Event]) -> None:
        """Append events that already have their `step` and `time`, after setting each one's `seq`."""
        for event in events:
            self.seq += 1
            event.seq = self.seq
        with self.path.open("ab") as file:
            file.write(_encode_lines(events))
        if self.listener:
            for event in events:
                self.listener(event_to_dict(event))
