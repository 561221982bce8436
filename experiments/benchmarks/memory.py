"""Measure the peak memory of `jaxtrack track --render` on a clip, and on one ten times as long.

Queries are on the first, middle and last frames, so both passes cover the whole clip. Options that are not
listed here, such as --model, are passed to `jaxtrack track`.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile

import numpy as np

from data_pipeline.slide import generate_slide_frames
from jaxtrack import grid_queries
from jaxtrack.io.video.writer import write_video

FRAME_SIZE = (384, 512)


def measure_peak_memory(frame_count: int, grid: int, options: list[str]) -> float:
    """Return the peak resident memory in MB of tracking and rendering `frame_count` frames."""
    with tempfile.TemporaryDirectory() as directory:
        write_video(f"{directory}/clip.mp4", generate_slide_frames(frame_count, *FRAME_SIZE))
        queries = grid_queries(grid, *FRAME_SIZE).txy
        queries[:, 0] = np.resize([0, frame_count // 2, frame_count - 1], len(queries))
        np.savetxt(f"{directory}/queries.csv", queries, "%g", ",", header="t,x,y", comments="")
        options = [*options, "--queries", "queries.csv", "-o", "tracks.npz", "--render", "overlay.mp4"]
        command = [sys.executable, "-m", "jaxtrack", "track", "clip.mp4", *options]
        return wait_for_peak_memory(subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL))


def wait_for_peak_memory(process: subprocess.Popen, expected_status: int = 0) -> float:
    """Wait for `process` to exit with `expected_status`, and return its peak resident memory in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expected_status:
        raise SystemExit(f"jaxtrack exited with status {process.returncode}, expected {expected_status}.")
    return get_peak_bytes(usage) / 1e6


def get_peak_bytes(usage: resource.struct_rusage) -> int:
    """Convert `ru_maxrss`, which is in bytes on macOS and in KiB on Linux."""
    return usage.ru_maxrss if sys.platform == "darwin" else usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--grid", type=int, default=16)
    args, options = parser.parse_known_args()
    measure_peak_memory(args.frames, args.grid, options)  # Exclude the peak of compilation.
    short, long = (
        measure_peak_memory(frame_count, args.grid, options)
        for frame_count in (args.frames, 10 * args.frames)
    )
    print(f"{args.frames} frames: {short:.0f} MB; ten times as many: {long:.0f} MB; ratio {long / short:.3f}")


if __name__ == "__main__":
    main()
