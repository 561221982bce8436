"""Time every model and command through every interface on a given video, and print Markdown tables."""

import argparse
import math
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from reference_process import ReferenceProcess
from timing import (
    INTERFACES,
    Workload,
    generate_random_params,
    read_frames,
    sample_queries,
    time_cold_and_warm,
)
from training_step import time_training_step

import jaxtrack
from jaxtrack.io.exports import FORMATS
from jaxtrack.io.video.writer import write_video
from jaxtrack.models import MODELS, CoTracker3, DenseModel, Model
from jaxtrack.tables import format_markdown_table
from jaxtrack.training.config import read_config
from jaxtrack.weights.native import save_weights

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
LENGTH_FACTOR = 1 if jax.default_backend() == "cpu" else 8
"""Scales the clip lengths. An accelerator needs longer clips to reach its steady speed."""

Rows = Iterator[list[Any]]
"""A table's rows, starting with the header."""


def time_tracking(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["compact, ms per frame", *INTERFACES]
    default = Workload(args.video, (4, 4 + 48 * LENGTH_FACTOR))
    short_default = replace(default, lengths=(2, 2 + 8 * LENGTH_FACTOR))
    jobs = {
        "256 points at 512 × 384": default,
        "10 points": replace(default, point_count=10),
        "2,560 points": replace(default, point_count=2560, lengths=(2, 2 + 24 * LENGTH_FACTOR)),
        "10,000 points": replace(short_default, point_count=10_000),
        "240p": replace(default, frame_size=(240, 426)),
        "1080p": replace(default, frame_size=(1080, 1920)),
        "4K": replace(default, frame_size=(2160, 3840)),
        "32 points, --size 256x256": replace(default, point_count=32, frame_size=(256, 256), size=(256, 256)),
    }
    for name, job in jobs.items():
        yield [name, *job.measure_ms_per_frame(INTERFACES, args.repeats)]


def time_reference(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["256 points at 512 × 384", "ms per frame", "speedup over official"]
    job, short, long = Workload(args.video, (4, 4 + 96 * LENGTH_FACTOR)), 16, 16 + 32 * LENGTH_FACTOR
    inputs = read_frames(args.video, long, job.frame_size), sample_queries(job.point_count, job.frame_size)
    reference = ReferenceProcess(args.python, args.checkout, CoTracker3(), None)
    (_, *times), _ = reference.run(*inputs, (short, short, long))  # The first run warms up.
    reference_ms = 1e3 * (times[1] - times[0]) / (long - short)
    yield ["Official CoTracker3 online", reference_ms, 1.0]
    for interface, milliseconds in zip(
        INTERFACES, job.measure_ms_per_frame(INTERFACES, args.repeats), strict=True
    ):
        yield [f"compact, {interface}", milliseconds, reference_ms / milliseconds]


def time_models(args: argparse.Namespace, directory: Path) -> Rows:
    interfaces = "array", "stream", "command"
    yield [
        "64 points at 256 × 256",
        "cold start, s",
        "warm start, s",
        *(f"{interface}, ms" for interface in interfaces),
    ]
    models: dict[str, Model] = {name: model_class() for name, model_class in MODELS.items()}
    for name, model in (models | {"cotracker3 offline": CoTracker3(offline=True)}).items():
        save_weights(weights := directory / "model.safetensors", model, generate_random_params(model))
        hop_count = math.ceil((4 if isinstance(model, DenseModel) else 16) * LENGTH_FACTOR / model.hop)
        lengths = (
            (8, 8 + 16 * LENGTH_FACTOR)
            if model.offline
            else (model.window, model.window + hop_count * model.hop)
        )
        job = Workload(args.video, lengths, 64, (256, 256), (256, 256), str(weights))
        write_video(video := directory / "short.mp4", read_frames(args.video, 2, job.frame_size))
        startup_seconds = time_cold_and_warm(
            "track", video, "--grid=8", "--size=256x256", "--model", weights, "-o{}/t.npz"
        )
        supported = tuple(interface for interface in interfaces if interface != "stream" or not model.offline)
        times = dict(zip(supported, job.measure_ms_per_frame(supported, args.repeats), strict=True))
        yield [name, *startup_seconds, *(times.get(interface, "") for interface in interfaces)]


def time_commands(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["A whole process, s", "cold", "warm"]
    video, tracks = directory / "clips/a/video.mp4", directory / "tracks.npz"
    write_video(video, read_frames(args.video, 12, (384, 512)))
    result = jaxtrack.load().track(video, sample_queries(256, (384, 512)))
    result.save(tracks)
    # Predictions serve as labels here, since only the duration is measured.
    points = (result.xy.swapaxes(0, 1) + 0.5) / (512, 384)
    np.savez(video.with_name("labels.npz"), points=points, occluded=~result.visible.T)
    jobs: dict[str, list[Any]] = {
        "models": [],
        "track, 12 frames": [video, "-o{}/t.npz"],
        "flow, 12 frames": [video, "-o{}/f.npz"],
        "render, 12 frames": [video, tracks, "-o{}/o.mp4"],
        "texture, 12 frames": [video, "-o{}/heat.png"],
        "eval, 12 frames": [directory / "clips"],
        "compare, 12 frames": [directory / "clips", "compact", "-o{}/c.png"],
        "shards, 12 frames": [directory / "clips", "{}/shards"],
        "train, smoke.toml": [CONFIG_DIRECTORY / "smoke.toml", "-o{}/run"],
        "gift, 6 small clips": [
            "generate",
            "{}/b",
            "--videos=1",
            "--objects=24",
            "--frames=12",
            "--size=256",
        ],
    }
    for name, arguments in jobs.items():
        yield [name, *time_cold_and_warm(name.partition(",")[0], *arguments)]


def time_exports(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["Export of 4,000 frames × 256 points", "s"]
    result = jaxtrack.load().track(read_frames(args.video, 10, (384, 512)), sample_queries(256, (384, 512)))
    repeated = {name: getattr(result, name).repeat(400, 0) for name in ("xy", "visible", "confidence")}
    replace(result, times=np.arange(4000) / 30, **repeated).save(directory / "long.npz")
    for format_name, (suffix, *_) in FORMATS.items():
        yield [format_name, min(time_cold_and_warm("export", directory / "long.npz", f"-o{{}}/out{suffix}"))]


def time_training(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["compact, a clip of 8 frames and 128 points per device", "s"]
    overrides = {"run.initial_weights": "compact", "run.clip": "", "model.precision": "float32"}
    config = read_config(CONFIG_DIRECTORY / "compact_short.toml", overrides)
    clip = read_frames(args.video, 8, (256, 320))
    yield ["A step", time_training_step(config, clip, sample_queries(128, (256, 320)), args.repeats)]


SECTIONS = {
    "peer": time_reference,
    "tracking": time_tracking,
    "models": time_models,
    "commands": time_commands,
    "exports": time_exports,
    "training": time_training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="resized and looped as each job requires")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--repeats", type=int, default=2, help="report the minimum of this many timings")
    parser.add_argument(
        "--checkout", type=Path, help="a clone of facebookresearch/co-tracker, to compare with"
    )
    parser.add_argument("--python", default=sys.executable, help="an interpreter with PyTorch")
    args = parser.parse_args()

    print(f"{jax.local_device_count()} × {jax.devices()[0].device_kind}, jax {jax.__version__}")
    for name in args.only:
        if name != "peer" or args.checkout:
            with tempfile.TemporaryDirectory() as directory:
                rows = [list(map(format_cell, row)) for row in SECTIONS[name](args, Path(directory))]
            print(f"\n{format_markdown_table(rows)}", flush=True)


def format_cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.1f}" if value < 10 else f"{value:,.0f}"


if __name__ == "__main__":
    main()
