"""Errors whose message is written for the user. Interfaces show them without a traceback.

Logic must branch on an error's class or `code`, never on its message.
"""

from enum import StrEnum
from pathlib import Path


class ErrorCode(StrEnum):
    """The stable identifiers that API error bodies and RPC responses carry. docs/api.md lists them."""

    INVALID_INPUT = "invalid_input"
    INVALID_RECIPE = "invalid_recipe"
    INVALID_MODEL = "invalid_model"
    UNREADABLE_IMAGE = "unreadable_image"
    VIDEO_NOT_IMAGE = "video_not_image"
    TRAINING_FAILED = "training_failed"
    DIVERGED = "diverged"
    CONFLICT = "conflict"
    TOO_LARGE = "too_large"
    UNAVAILABLE = "unavailable"
    DISK_FULL = "disk_full"
    DATABASE_UNAVAILABLE = "database_unavailable"
    INTERNAL_ERROR = "internal_error"


class DetectorError(Exception):
    """The base of every error that names its cause and, where there is one, the remedy."""

    code = ErrorCode.INTERNAL_ERROR

    def __init__(self, *args: object, code: ErrorCode | None = None) -> None:
        """`code` overrides the default code of the class."""
        super().__init__(*args)
        if code is not None:
            self.code = code


class InputError(DetectorError):
    """A file, directory or setting is invalid."""

    code = ErrorCode.INVALID_INPUT


class InvalidModelError(InputError):
    """A model file is invalid. `reason` omits `path`, so that a caller can report the file under another name."""

    code = ErrorCode.INVALID_MODEL

    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class TrainingError(DetectorError):
    """A run cannot continue. Its last valid checkpoint is kept."""

    code = ErrorCode.TRAINING_FAILED
