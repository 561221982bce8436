"""The jobs of `accelerator.py`. JAX and PyTorch are imported in the worker processes that use them."""

import cProfile
import json
import pstats
import re
import tempfile
import time
import timeit
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

Record = dict[str, Any]

FRAME_COUNTS = {"compact": 256, "cotracker2": 48, "cotracker3": 64, "spot": 12, "alltracker": 48}
CHECKOUTS = {"cotracker2": "co-tracker", "cotracker3": "co-tracker", "spot": "SPOT"}
JOB_NAME = re.compile(
    rf"(official-)?({'|'.join(FRAME_COUNTS)})-(|stream|flow|startup)(\d*)-(float32|bfloat16)"
)
TIMED_SECONDS = 0.8
"""A job is repeated until this much time has passed, and at least twice."""


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    is_official: bool
    model: str
    workload: str
    """Empty for tracking an array, or else "stream", "flow" or "startup"."""
    point_count: int
    precision: str
    overrides: dict[str, Any]
    should_profile: bool
    size: tuple[int, int]
    frame_count: int | None
    checkpoint_directory: Path
    checkout_directory: Path
    work_directory: Path
    ready_deadline: float

    @staticmethod
    def parse_name(name: str, **settings: Any) -> "Job":
        base_name, *suffixes = name.split("+")
        if not (match := JOB_NAME.fullmatch(base_name)):
            raise ValueError(f"The job name {base_name!r} does not match {JOB_NAME.pattern}.")
        pairs = [suffix.split("=", 1) for suffix in suffixes if suffix != "profile"]
        return Job(
            name=name,
            is_official=bool(match[1]),
            model=match[2],
            workload=match[3],
            point_count=int(match[4] or 256),
            precision=match[5],
            overrides={key: parse_value(value) for key, value in pairs},
            should_profile="profile" in suffixes,
            **settings,
        )

    @property
    def checkpoint_path(self) -> Path:
        return self.checkpoint_directory / f"{self.model}.pth"

    @property
    def tracks_path(self) -> Path:
        return self.work_directory / f"{zlib.crc32(self.name.encode())}.npy"

    def save_tracks(self, tracks: np.ndarray) -> None:
        np.save(self.tracks_path, np.asarray(tracks)[:, ::4, ::4] if self.workload == "flow" else tracks)


def parse_value(text: str) -> Any:
    try:
        value = json.loads(text)
    except json.JSONDecodeError:
        return text
    return tuple(value) if isinstance(value, list) else value


def generate_inputs(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """Return a noise texture that moves in a circle, and queries on frame 0 that any larger count extends."""
    (height, width), radius, rng = job.size, 16, np.random.default_rng(0)
    texture_size = width + 2 * radius, height + 2 * radius
    octaves = [rng.uniform(0, 255, (height // step, width // step, 3)) for step in (2, 4, 8, 16)]
    texture = np.mean([cv2.resize(octave, texture_size) for octave in octaves], 0)
    texture = (2 * texture - 128).clip(0, 255).astype(np.uint8)
    angles = np.arange(job.frame_count or FRAME_COUNTS[job.model]) / 10
    offsets = np.rint(radius * (1 + np.stack([np.cos(angles), np.sin(angles)], 1))).astype(int)
    clip = np.stack([texture[top : top + height, left : left + width] for left, top in offsets])
    return clip, rng.uniform(0, (0, width - 1, height - 1), (job.point_count, 3)).astype(np.float32)


def run_job(job: Job) -> Iterator[Record]:
    """Yield one record after warming up. Every later record is computed while other jobs are idle."""
    run = run_official if job.is_official else run_startup if job.workload == "startup" else run_jaxtrack
    return run(job, *generate_inputs(job))


def measure_throughput(run: Callable[[], object], frame_count: int) -> Record:
    durations: list[float] = []
    while len(durations) < 2 or sum(durations) < TIMED_SECONDS:
        durations.append(timeit.timeit(run, number=1))
    seconds = min(durations) / frame_count
    return {"frames_per_second": round(1 / seconds, 1), "ms_per_frame": round(1e3 * seconds, 3)}


def run_official(job: Job, clip: np.ndarray, queries: np.ndarray) -> Iterator[Record]:
    """Time with PyTorch's defaults. The reference tracks are computed without TensorFloat-32."""
    import torch
    from reference_implementation import build_runner

    reference_job = SimpleNamespace(
        checkout=str(job.checkout_directory / CHECKOUTS.get(job.model, job.model)),
        weights=str(job.checkpoint_path),
        model=job.model,
        window=8 if job.model == "cotracker2" else 16,
        offline=False,
        tiny=False,
        device="cuda" if torch.cuda.is_available() else "cpu",
        precision=job.precision,
        mode=job.workload or "array",
    )
    run = partial(build_runner(reference_job, clip, queries), len(clip))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        job.save_tracks(run())
    torch.cuda.empty_cache()
    yield {}
    yield measure_throughput(run, len(clip))


def run_startup(job: Job, clip: np.ndarray, queries: np.ndarray) -> Iterator[Record]:
    """Time the command on a short file. Any other job that is compiling slows the cold run."""
    from timing import run_command

    from jaxtrack.io.video.writer import write_video

    with tempfile.TemporaryDirectory() as directory:
        write_video(f"{directory}/clip.mp4", clip[:24])
        options = ["--grid", 16, "--precision", job.precision, "--size", "{}x{}".format(*job.size)]
        for label in ("cold", "warm"):
            run = partial(
                run_command, "track", f"{directory}/clip.mp4", *options, "-o", f"{directory}/{label}.npz"
            )
            yield {f"{label}_seconds": round(timeit.timeit(run, number=1), 1)}


def run_jaxtrack(job: Job, clip: np.ndarray, queries: np.ndarray) -> Iterator[Record]:
    import jax

    import jaxtrack
    from jaxtrack.backend import BACKENDS, get_backend

    options = {key: value for key, value in job.overrides.items() if key.startswith("xla_")}
    fields = {key: value for key, value in job.overrides.items() if key not in options}
    backend = replace(get_backend(), **fields)
    compiler_options = tuple((dict(backend.compiler_options) | options).items())
    BACKENDS[jax.default_backend()] = replace(backend, compiler_options=compiler_options)
    weights = job.model if job.model == "compact" else job.checkpoint_path
    tracker = jaxtrack.load(weights, size=job.size, precision=job.precision)
    latencies: list[float] = []

    def run() -> Any:
        if job.workload == "flow":
            return [field.flow for field in tracker.flow(clip)]
        if job.workload != "stream":
            return tracker.track(clip, queries).xy
        stream, results = tracker.stream(queries), []
        for frame in clip:
            start = time.perf_counter()
            results.append(stream.push(frame))
            latencies.append(time.perf_counter() - start)
        return np.concatenate([result.xy for result in [*results, stream.close()]])

    first_call_seconds = timeit.timeit(lambda: job.save_tracks(run()), number=1)
    yield {"first_call_seconds": round(first_call_seconds, 1)}
    latencies.clear()
    record = measure_throughput(run, len(clip))
    if latencies:
        record["latency_ms_p50_p99"] = (1e3 * np.percentile(latencies, (50, 99))).round(2).tolist()
    if statistics := jax.local_devices()[0].memory_stats():
        record["peak_gigabytes"] = round(statistics["peak_bytes_in_use"] / 1e9, 2)
    yield record
    if job.should_profile:
        yield profile_host(run, len(clip))
        clip = clip[:64]
        yield profile_kernels(run, len(clip))


def profile_host(run: Callable[[], object], frame_count: int) -> Record:
    """Return the Python functions with the most self time, in microseconds per frame."""
    with cProfile.Profile() as profile:
        run()
    functions = pstats.Stats(profile).get_stats_profile().func_profiles
    slowest = sorted(functions.items(), key=lambda item: -item[1].tottime)[:8]
    return {"host_us": {name[:40]: round(1e6 * entry.tottime / frame_count) for name, entry in slowest}}


def profile_kernels(run: Callable[[], object], frame_count: int) -> Record:
    """Return kernel launches and microseconds per frame, in total and for the slowest kernels."""
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory, profiler_options=options):
            run()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb"))))
    counts: Counter[str] = Counter()
    nanoseconds: Counter[str] = Counter()
    for line in (line for plane in trace.planes for line in plane.lines):
        for event in line.events if line.name.startswith(("Stream", "XLA Ops")) else ():
            name = re.sub(r"[_.]\d+$", "", event.name)[:60]
            counts[name] += 1
            nanoseconds[name] += int(event.duration_ns)
    return {
        "kernels_per_frame": round(counts.total() / frame_count),
        "kernel_us_per_frame": round(nanoseconds.total() / 1e3 / frame_count),
        "kernel_count_and_us": {
            name: [round(counts[name] / frame_count, 1), round(total / 1e3 / frame_count)]
            for name, total in nanoseconds.most_common(12)
        },
    }
