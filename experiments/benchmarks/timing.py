"""Inputs and timers for the speed benchmarks."""

import itertools
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import jax
import numpy as np

import jaxtrack
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video
from jaxtrack.models import Model
from jaxtrack.models.base import Params
from jaxtrack.ops.coordinates import Size

INTERFACES = ("array", "file", "stream", "command", "rendering")


def read_frames(video: str | Path, frame_count: int, size: Size | None = None) -> np.ndarray:
    """Read `frame_count` frames, looping forward and backward if `video` is shorter."""
    frames = list(itertools.islice(open_video(video).frames(), frame_count))
    if size:
        frames = [cv2.resize(frame, size[::-1], interpolation=cv2.INTER_CUBIC) for frame in frames]
    return np.stack(list(itertools.islice(itertools.cycle(frames + frames[-2:0:-1]), frame_count)))


def sample_queries(point_count: int, size: Size) -> np.ndarray:
    """Sample uniformly distributed queries on frame 0."""
    return (
        np.random.default_rng(0)
        .uniform(0, (0, size[1] - 1, size[0] - 1), (point_count, 3))
        .astype(np.float32)
    )


def generate_random_params(model: Model) -> Params:
    """Generate random weights. Speed does not depend on their values."""
    rng, shapes = np.random.default_rng(0), jax.eval_shape(model.init, jax.random.key(0))
    return jax.tree.map(lambda shape: 0.02 * rng.standard_normal(shape.shape, np.float32), shapes)


def time_call(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the minimum duration in seconds of `repeats` calls to `function`."""
    return min(timeit.repeat(function, number=1, repeat=repeats))


def run_command(*arguments: Any, **environment: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "jaxtrack", *map(str, arguments)],
        check=True,
        stdout=subprocess.DEVNULL,
        env=os.environ | environment,
    )


def time_cold_and_warm(*arguments: Any) -> list[float]:
    """Time a command with an empty compilation cache, then a full one. `{}` becomes a new directory."""
    durations = []
    with tempfile.TemporaryDirectory() as cache_directory:
        for _ in range(2):
            with tempfile.TemporaryDirectory() as directory:
                resolved = [str(argument).replace("{}", directory) for argument in arguments]
                durations.append(time_call(partial(run_command, *resolved, XDG_CACHE_HOME=cache_directory)))
    return durations


@dataclass(frozen=True)
class Workload:
    """A tracking job on a short and a long clip, whose difference in time excludes start-up."""

    video: Path
    lengths: tuple[int, int]
    point_count: int = 256
    frame_size: Size = (384, 512)
    size: Size = (384, 512)
    model: str = "compact"

    def measure_ms_per_frame(self, interfaces: tuple[str, ...], repeats: int) -> list[float]:
        """Return the marginal time per frame for each of `interfaces`."""
        clip = read_frames(self.video, self.lengths[1], self.frame_size)
        tracker = jaxtrack.load(self.model, size=self.size)
        with tempfile.TemporaryDirectory() as directory:
            queries = sample_queries(self.point_count, self.frame_size)
            np.savetxt(f"{directory}/queries.csv", queries, "%g", ",", header="t,x,y", comments="")
            for length in self.lengths:
                write_video(f"{directory}/{length}.mp4", clip[:length])
            for length in self.lengths if tracker.model.offline else [self.lengths[0] + tracker.model.hop]:
                tracker.track(clip[:length], queries)  # Compile.
            function = partial(self._track, tracker, directory, queries)
            durations = [
                [time_call(partial(function, interface, clip[:length]), repeats) for length in self.lengths]
                for interface in interfaces
            ]
        return (1e3 * np.diff(durations)[:, 0] / np.diff(self.lengths)).tolist()

    def _track(
        self, tracker: jaxtrack.Tracker, directory: str, queries: np.ndarray, interface: str, clip: np.ndarray
    ) -> None:
        video = f"{directory}/{len(clip)}.mp4"
        if interface == "stream":
            stream = tracker.stream(queries)
            for frame in clip:
                stream.push(frame)
            stream.close()
        elif interface in ("array", "file"):
            tracker.track(clip if interface == "array" else video, queries)
        else:
            options = ["--model", self.model, "--size", "{}x{}".format(*self.size)]
            if interface == "rendering":
                options += ["--render", f"{directory}/overlay.mp4"]
            run_command(
                "track", video, "--queries", f"{directory}/queries.csv", "-o", f"{directory}/t.npz", *options
            )
