"""Multi-process training: initialization, each process's part of a batch, and a synchronized stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all

from jaxtrack.config import require
from jaxtrack.errors import InputError

MAX_MESSAGE_BYTES = 4096


def join_cluster(
    coordinator: str | None = None, process_count: int | None = None, process_index: int | None = None
) -> None:
    """Initialize `jax.distributed`, before any other use of JAX. With no arguments, query the scheduler."""
    if (coordinator, process_count, process_index) == (None, None, None):
        try:
            return jax.distributed.initialize()
        except ValueError as error:
            raise InputError(
                "No cluster was detected: pass --coordinator, --processes and --process."
            ) from error
    if coordinator is None or process_count is None or process_index is None:
        raise InputError(
            "--coordinator, --processes and --process must be given together, "
            f"got {coordinator}, {process_count} and {process_index}."
        )
    host, _, port = coordinator.rpartition(":")
    require(bool(host) and port.isdigit(), f"--coordinator must be HOST:PORT, got {coordinator!r}.")
    require(
        0 <= process_index < process_count,
        f"--process must be at least 0 and below --processes ({process_count}), got {process_index}.",
    )
    return jax.distributed.initialize(
        coordinator,
        process_count,
        process_index,
        coordinator_bind_address=coordinator,  # The default is to listen on every interface.
        cluster_detection_method="deactivate",
    )


def is_primary_process() -> bool:
    """Return whether this is process 0, which validates and writes every file except the checkpoints."""
    return jax.process_index() == 0


def run_on_primary_process(action: Callable[[], None]) -> None:
    """Run `action` on process 0 while the others wait. If it raises `InputError`, every process does."""
    if jax.process_count() == 1:
        return action()
    message = b""
    try:
        if is_primary_process():
            action()
    except (InputError, OSError) as error:
        message = str(error).encode(errors="backslashreplace")
    buffer = np.frombuffer(message[:MAX_MESSAGE_BYTES].ljust(MAX_MESSAGE_BYTES, b"\0"), np.uint8)
    message = np.asarray(broadcast_one_to_all(buffer), np.uint8).tobytes().rstrip(b"\0")
    return require(not message, message.decode(errors="replace"))


def get_local_indices(batch_size: int) -> range:
    """Return this process's indices in a global batch of `batch_size` clips."""
    device_count = jax.device_count()
    rounded_down = batch_size // device_count * device_count
    suggestion = " or ".join(str(size) for size in (rounded_down, rounded_down + device_count) if size)
    require(
        batch_size == rounded_down,
        f"run.batch_size must be a multiple of the {device_count} devices, got {batch_size}: "
        f"try {suggestion}.",
    )
    local_size = batch_size // jax.process_count()
    return range(local_size * jax.process_index(), local_size * (jax.process_index() + 1))


@contextmanager
def watch_for_sigterm() -> Iterator[Callable[[], bool]]:
    """Yield a function to call once per step.

    After any process has received SIGTERM, the function returns true on the same step in every process.
    """
    received = threading.Event()
    reduce_flags = jax.pmap(lambda flag: jax.lax.pmax(flag, "devices"), "devices", out_axes=None)
    pending_flags = [np.int32(0)]

    def poll_sigterm() -> bool:
        if jax.process_count() == 1:
            return received.is_set()
        # The result is read one step late, so that the host does not wait for the devices.
        pending_flags.append(reduce_flags(np.full(jax.local_device_count(), received.is_set(), np.int32)))
        return bool(pending_flags.pop(0))

    if threading.current_thread() is not threading.main_thread():  # Only the main thread may set a handler.
        yield poll_sigterm
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield poll_sigterm
    finally:
        signal.signal(signal.SIGTERM, previous_handler or signal.SIG_DFL)
