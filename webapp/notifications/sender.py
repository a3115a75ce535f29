"""Calls Apprise in a child process, which is killed at a timeout and whose output, with any secret, is discarded."""

import json
import os
import subprocess
import sys
from contextlib import suppress

from webapp.core.processes import kill_tree, start_module, watch_parent_exit

TIMEOUT_SECONDS = 20
REJECTED_EXIT_CODE = 3
INVALID_URL_EXIT_CODE = 4
ERRORS = {
    0: "",
    REJECTED_EXIT_CODE: "The service could not be reached, or it rejected the message.",
    INVALID_URL_EXIT_CODE: "Apprise cannot parse this URL. Check that it has every part that its service requires.",
}


def call_apprise(url: str, message: dict[str, str] | None) -> str:
    """Send `message` (title, body, notify_type), or only parse `url` if it is None. Return an error text or ""."""
    process = start_module(__name__, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert process.stdin
    try:
        # Other users of the machine can read a command line, so the URL goes through the pipe.
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps([url, message]).encode() + b"\n")
            process.stdin.flush()
        exit_code = process.wait(TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return f"The service did not respond within {TIMEOUT_SECONDS} s."
    finally:
        kill_tree(process)
    return ERRORS.get(exit_code, f"Apprise exited with status {exit_code}.")


def main() -> int:
    url, message = json.loads(sys.stdin.readline())
    watch_parent_exit(lambda: os._exit(1))

    from apprise import Apprise, AppriseAsset

    asset = AppriseAsset(app_id="immlab", app_desc="immlab", image_url_mask="", image_url_logo="", http_redirects=False)
    plugin = Apprise.instantiate(url, asset=asset)
    if plugin is None:
        return INVALID_URL_EXIT_CODE
    if message is None:
        return 0
    return 0 if Apprise(plugin, asset=asset).notify(**message, body_format="text") else REJECTED_EXIT_CODE


if __name__ == "__main__":
    sys.exit(main())
