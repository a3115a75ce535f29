"""The web app's own errors."""

from detector.errors import DetectorError, ErrorCode


class Conflict(DetectorError):
    """The request is valid, but not in the current state of the resource."""

    code = ErrorCode.CONFLICT


class TooLarge(DetectorError):
    """The request exceeds a size limit of the server."""

    code = ErrorCode.TOO_LARGE


class Unavailable(DetectorError):
    """A worker or a service that the request needs is unavailable."""

    code = ErrorCode.UNAVAILABLE


def describe_error(error: Exception) -> str:
    """Return the user-facing message for any exception that a job, an RPC handler or a command raised."""
    if isinstance(error, DetectorError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"Unexpected {type(error).__name__}: {error}. The worker's output has the details."
