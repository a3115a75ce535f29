"""An ordered map over a thread pool. Decoders and backends release the interpreter lock, so threads are enough."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

LOOKAHEAD = 2


def prefetch[Item, Value](
    function: Callable[[Item], Value], items: Iterable[Item], threads: int = 1
) -> Generator[Future[Value]]:
    """Yield a future of `function(item)` for each item, in order. At most `threads + LOOKAHEAD` are pending."""
    pending: deque[Future[Value]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= LOOKAHEAD + threads:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        pool.shutdown(cancel_futures=True)
