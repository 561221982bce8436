"""Measure the throughput of each paper config's shard pipeline, and its memory by shard count.

The shards hold a generated clip with the size and encoding of the config's real dataset.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import psutil

from data_pipeline.procedural import Procedural
from data_pipeline.shard_writing import write_shards
from data_pipeline.shards.segmentation import Segmenter
from data_pipeline.training_data import open_source
from jaxtrack.io.video import EncodedImageVideo
from jaxtrack.labels import LabeledFlow, LabeledTracks, LabeledVideo
from jaxtrack.training.config import read_config

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
RECORD_FORMATS = {
    "cotracker2_kubric": (24, (512, 512), 2048, ".png"),
    "cotracker2_pointodyssey": (120, (544, 960), 2048, ".jpg"),
    "cotracker3_kubric": (120, (512, 512), 4096, ".png"),
    "spot_cvo": (2, (512, 512), 1, ".png"),
    "spot_kubric": (24, (512, 512), 8192, ".png"),
}
"""By config: the frame count, frame size, point count and image suffix of a record."""
BATCH_SIZE, WARM_UP_BATCHES = 8, 4


def generate_record(frame_count: int, size: tuple[int, int], point_count: int, suffix: str) -> LabeledVideo:
    """Repeat four generated frames. A `frame_count` of 2 gives a pair with dense flow."""
    clip = Procedural(frames=4, size=size, points=point_count, speed=(0.5, 0.5), late_queries=0.0).clip()
    order = np.arange(frame_count) % 4
    files = [cv2.imencode(suffix, frame)[1].tobytes() for frame in np.asarray(clip.frames)]
    video = EncodedImageVideo("clip", [files[index] for index in order])
    if frame_count == 2:
        flow = np.random.default_rng(0).integers(128, size=(*size, 2)) / np.float32(128)
        return LabeledFlow("clip", video, flow, np.ones(size, bool))
    return LabeledTracks("clip", video, *(np.asarray(array)[order] for array in clip[1:4]))


def measure_pipeline(config_name: str, shards: str, batch_count: int) -> tuple[float, float, float]:
    """Return clips per second of CPU time, clips per second of wall time, and the peak memory in MB."""
    source = open_source(read_config(CONFIG_DIRECTORY / f"{config_name}.toml", {"data.shards": shards}).data)[
        0
    ]
    stream, process, peak = source.batches(0, 0, range(BATCH_SIZE)), psutil.Process(), 0
    for index, _ in enumerate(itertools.islice(stream, WARM_UP_BATCHES + batch_count + 1)):
        peak = max(peak, process.memory_info().rss)
        if index == WARM_UP_BATCHES:
            start_cpu_time, start_time = time.process_time(), time.perf_counter()
    clip_count = BATCH_SIZE * batch_count
    return (
        clip_count / (time.process_time() - start_cpu_time),
        clip_count / (time.perf_counter() - start_time),
        peak / 1e6,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(RECORD_FORMATS))
    parser.add_argument(
        "--shards", type=int, nargs="+", default=[4], help="shard counts, with one record per shard"
    )
    parser.add_argument("--batches", type=int, default=12)
    args = parser.parse_args()
    for config_name, shard_count in itertools.product(args.recipes, args.shards):
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
        ):
            write_shards(
                [generate_record(*RECORD_FORMATS[config_name])] * shard_count,
                directory,
                Segmenter(max_points=8192),
                shard_bytes=1,
            )
            record_megabytes = next(Path(directory).glob("*tfrecord*")).stat().st_size / 1e6
            clips_per_cpu_second, clips_per_second, peak = executor.submit(
                measure_pipeline, config_name, directory, args.batches
            ).result()
        print(
            f"{config_name}, {shard_count} shards of {record_megabytes:.1f} MB: "
            f"{clips_per_cpu_second:.1f} clips per second per core, "
            f"{clips_per_second:.1f} on all cores, peak {peak:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
