"""MuJoCo with a headless OpenGL context, in worker processes.

Rendering stays out of the calling process, because Mesa and TensorFlow load conflicting LLVM libraries, and
an OpenGL context belongs to one thread.
"""

import functools
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2

from jaxtrack.errors import InputError
from jaxtrack.extras import import_extra
from jaxtrack.threads import get_cpu_count, map_in_threads

INSTALL_HINTS = {
    "osmesa": "Install the package libosmesa6 (Debian, Ubuntu), mesa-libOSMesa (Fedora) or mesalib (conda).",
    "egl": "Install the package libegl1 and the GPU driver's OpenGL part, or set MUJOCO_GL=osmesa.",
}


@functools.cache
def load_mujoco() -> Any:
    """Import MuJoCo and make an OpenGL context current, or raise `InputError` with an installation hint."""
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl" if Path("/dev/nvidiactl").exists() else "osmesa")
    backend = os.environ.get("MUJOCO_GL", "")
    try:
        mujoco = import_extra("mujoco", "gift")
        context_class = importlib.import_module("mujoco.gl_context").GLContext
        # Keep the context until exit. MuJoCo's destructor would free it, and fails if its creation failed.
        type("PersistentContext", (context_class,), {"__del__": lambda self: None})(1, 1).make_current()
    except InputError:
        raise
    except Exception as error:  # PyOpenGL fails in many ways without its library.
        hint = INSTALL_HINTS.get(backend, "Set MUJOCO_GL to osmesa or egl.")
        raise InputError(f"Can't start OpenGL with MUJOCO_GL={backend} ({error}). {hint}") from error
    return mujoco


def map_in_processes(function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """Yield `function(*job)` for each of `jobs` in order, computed by one process per CPU."""
    with ProcessPoolExecutor(
        get_cpu_count(), multiprocessing.get_context("spawn"), _initialize_worker
    ) as pool:
        try:
            yield from map_in_threads(
                lambda job: pool.submit(function, *job).result(), jobs, 2 * get_cpu_count()
            )
        except BrokenProcessPool as error:
            raise InputError(
                "A rendering process died. It may have run out of memory, or have been started by a script "
                'that lacks `if __name__ == "__main__":`.'
            ) from error


def _initialize_worker() -> None:
    """Limit the worker to one thread, leave SIGINT to the parent, and exit when the parent does."""
    os.environ["LP_NUM_THREADS"] = "0"
    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent: Any = multiprocessing.parent_process()

    def exit_with_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
