"""Maps the exceptions of a request to user-facing errors, HTTP status codes and API error bodies."""

import errno
import logging
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFilesSent
from django.db import DataError, InterfaceError, OperationalError

from detector.errors import DetectorError, ErrorCode, InputError
from webapp.core import disk
from webapp.core.errors import Conflict, TooLarge, Unavailable

log = logging.getLogger(__name__)

DISK_FULL_MESSAGE = "The server's disk is too full for this. Free some space and try again."
DATABASE_UNAVAILABLE_MESSAGE = "The database cannot be used just now. Try again soon."
STATUS_BY_ERROR_CLASS = {Conflict: 409, TooLarge: 413, Unavailable: 503}
CODE_BY_STATUS = {
    413: ErrorCode.TOO_LARGE,
    422: ErrorCode.INVALID_INPUT,
    500: ErrorCode.INTERNAL_ERROR,
    503: ErrorCode.UNAVAILABLE,
}


def to_user_error(error: Exception) -> DetectorError | None:
    """Return the error to report to the user, or None if `error` is a bug in immlab."""
    if isinstance(error, DetectorError):
        return error
    if isinstance(error, DataError):  # PostgreSQL rejects some text that SQLite accepts.
        return InputError("A value is too long, or holds a character that cannot be stored.")
    if isinstance(error, RequestDataTooBig):
        max_megabytes = settings.DATA_UPLOAD_MAX_MEMORY_SIZE / 2**20
        return TooLarge(f"Apart from its files, a request may hold {max_megabytes:g} MB.")
    if isinstance(error, TooManyFilesSent):
        return TooLarge(f"A request may hold {settings.DATA_UPLOAD_MAX_NUMBER_FILES:,} files. Send an archive.")
    is_out_of_space = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if (isinstance(error, OSError | OperationalError) and disk.release_reserve_if_full()) or is_out_of_space:
        return Unavailable(DISK_FULL_MESSAGE, code=ErrorCode.DISK_FULL)
    if isinstance(error, OperationalError | InterfaceError):
        log.warning("The database cannot be used: %s", error)
        return Unavailable(DATABASE_UNAVAILABLE_MESSAGE, code=ErrorCode.DATABASE_UNAVAILABLE)
    return None


def get_http_status(error: DetectorError) -> int:
    return next((status for base, status in STATUS_BY_ERROR_CLASS.items() if isinstance(error, base)), 422)


def build_error_body(status: int, detail: Any, code: ErrorCode | None = None) -> dict[str, Any]:
    """Return the JSON body of an API error. The default `code` is the name of `status`, such as `not_found`."""
    return {"detail": detail, "code": code or CODE_BY_STATUS.get(status) or HTTPStatus(status).name.lower()}
