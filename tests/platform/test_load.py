"""Many clients poll one live run as the live page does, while images are uploaded for detection."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.fixtures.data import TINY
from tests.helpers import wait_until

VIEWER_COUNT = 50
POLL_COUNT = 5
POLL_SECONDS = 0.35


def poll_live_page(stack, run):
    state = {}
    statuses = []
    for _ in range(POLL_COUNT):
        response = stack.api.get(f"{run.removeprefix('/api')}/live", params=state)
        statuses.append(response.status_code)
        update = response.raise_for_status().json()
        state |= {"seq": update["seq"], "status": update["status"]}
        if curves := update.get("curves"):
            state |= {"edition": curves["edition"], "points": curves["since"] + len(curves["steps"])}
        time.sleep(POLL_SECONDS)
    return statuses


def test_fifty_viewers_and_concurrent_uploads_get_no_error(stack, synthetic_directory):
    run = stack.launch(stack.add_dataset(synthetic_directory), TINY | {"epochs": 10_000})
    wait_until(lambda: stack.wait(run, "running")["step"] > 2, what="the first steps")
    image = next(synthetic_directory.rglob("*.jpg")).read_bytes()
    with ThreadPoolExecutor(VIEWER_COUNT) as pool:
        viewers = [pool.submit(poll_live_page, stack, run) for _ in range(VIEWER_COUNT)]
        uploads = [stack.api.post(f"{run}/detect", files={"image": image}).status_code for _ in range(POLL_COUNT)]
    stack.post(f"{run}/stop")
    stack.wait(run, "stopped")
    stack.api.delete(run)
    assert [uploads] + [viewer.result() for viewer in viewers] == [[200] * POLL_COUNT] * (VIEWER_COUNT + 1)
