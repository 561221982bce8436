import threading
import time

import pytest

from jaxtrack.progress import Progress
from jaxtrack.threads import map_in_threads, map_over_workers


def test_a_slow_item_does_not_block_the_other_workers():
    last_item_done = threading.Event()

    def process_item(item, worker):
        if item == 4:
            last_item_done.set()
        assert item > 0 or last_item_done.wait(30)
        return worker

    first, *rest = map_over_workers(process_item, range(5), "ab", ahead=5)
    assert len(rest) == 4 and first not in rest


def test_an_interrupt_cancels_running_and_pending_items():
    started, cancelled, running = [], [], threading.Event()

    def process_item(item):
        started.append(item)
        if item == 0:
            running.wait(30)
            raise KeyboardInterrupt
        try:
            with Progress("Working", None) as bar:
                running.set()
                for _ in bar.iterate(range(3000)):
                    time.sleep(0.01)
        except KeyboardInterrupt:
            cancelled.append(item)

    with pytest.raises(KeyboardInterrupt):
        list(map_in_threads(process_item, range(9), 2, ahead=9))
    assert 1 in cancelled and len(started) < 9
