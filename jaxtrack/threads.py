"""Ordered, lazy maps over thread pools, with bounded lookahead and cooperative cancellation."""

import itertools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

_cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use. Under a scheduler, the machine may have more."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prefetch[Item](items: Iterator[Item], depth: int) -> Generator[Item, None, None]:
    """Yield `items`, computing up to `depth` of them in advance in another thread. No item may be None."""
    with ThreadPoolExecutor(1, "jaxtrack-prefetch") as pool:
        futures = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := futures.popleft().result()) is not None:
            futures.append(pool.submit(next, items, None))
            yield item


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int = 0
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order.

    Unlike `Executor.map`, this reads `items` lazily, and signals running calls when the consumer stops.

    Args:
        function: Called in a worker thread. If it runs for long, it should call `raise_if_cancelled`.
        items: The arguments.
        threads: The number of concurrent calls.
        ahead: The number of further items to submit, so that a slow item leaves no thread idle.
    """
    if threads == 1:  # In this thread, so that Ctrl-C stops it at once.
        yield from map(function, items)
        return
    cancel_event = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=_cancel_event.set, initargs=(cancel_event,))
    try:
        futures = (pool.submit(function, item) for item in items)
        pending = deque(itertools.islice(futures, threads + ahead))
        while pending:
            result = pending.popleft().result()
            pending.extend(itertools.islice(futures, 1))
            yield result
    finally:
        cancel_event.set()
        pool.shutdown(cancel_futures=True)


def map_over_workers[Item, Worker, Result](
    function: Callable[[Item, Worker], Result],
    items: Iterable[Item],
    workers: Sequence[Worker],
    ahead: int = 0,
) -> Iterator[Result]:
    """Like `map_in_threads`, but also pass `function` an idle worker, such as a tracker on one device."""
    idle_workers: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle_workers.put(worker)

    def call_with_worker(item: Item) -> Result:
        worker = idle_workers.get()
        try:
            return function(item, worker)
        finally:
            idle_workers.put(worker)

    return map_in_threads(call_with_worker, items, len(workers), ahead)


def is_worker_thread() -> bool:
    """Return whether the calling thread belongs to `map_in_threads`."""
    return _cancel_event.get() is not None


def raise_if_cancelled() -> None:
    """Raise `KeyboardInterrupt` in a worker whose map was cancelled. Ctrl-C reaches only the main thread."""
    if (cancel_event := _cancel_event.get()) and cancel_event.is_set():
        raise KeyboardInterrupt
