import socket
import time


def wait_until(condition, seconds=120, what=None):
    """Poll `condition()` and return its first truthy value. `seconds` is the timeout, and `what` describes the wait."""
    start_time = time.monotonic()
    while not (value := condition()):
        elapsed = time.monotonic() - start_time
        assert elapsed < seconds, f"timed out after {seconds} s waiting for {what or condition}"
        # Frequent polling would take CPU time from the process that is being awaited.
        time.sleep(min(0.02 + elapsed / 20, 0.2))
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
