"""Compare the peak memory of a long job that is killed halfway and resumed with that of its first tenth.

Options that are not listed here, such as --size, are passed to `jaxtrack track`.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from memory import wait_for_peak_memory

from data_pipeline.slide import generate_noise_image
from jaxtrack import Tracks
from jaxtrack.io.video.writer import write_video

FRAME_SIZE = (128, 160)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=20_000)
    args, options = parser.parse_known_args()
    texture, times = generate_noise_image(200, 240), np.arange(args.frames)
    corners = np.rint(10 + 10 * np.sin(times[:, None] / (9, 14))).astype(int)
    with tempfile.TemporaryDirectory() as directory:

        def start_tracking(name: str) -> subprocess.Popen:
            command = ["-m", "jaxtrack", "track", f"{name}.mp4", "-o", f"{name}.npz", "--grid", "8", *options]
            return subprocess.Popen([sys.executable, *command], cwd=directory)

        for name, frame_count in {"warm": 20, "short": args.frames // 10, "long": args.frames}.items():
            frames = (texture[y : y + FRAME_SIZE[0], x : x + FRAME_SIZE[1]] for x, y in corners[:frame_count])
            write_video(f"{directory}/{name}.mp4", frames)
        wait_for_peak_memory(start_tracking("warm"))  # Exclude the peak of compilation.
        short_peak = wait_for_peak_memory(start_tracking("short"))
        process = start_tracking("long")
        while count_saved_frames(Path(directory)) < args.frames // 2 and process.poll() is None:
            time.sleep(1)
        process.kill()
        peak_before_kill = wait_for_peak_memory(process, -signal.SIGKILL)
        peak_after_resume = wait_for_peak_memory(start_tracking("long"))
        tracks = Tracks.load(f"{directory}/long.npz")
    errors = np.linalg.norm(tracks.xy + (corners - corners[0])[:, None] - tracks.xy[0], axis=-1)
    ratio = max(peak_before_kill, peak_after_resume) / short_peak
    print(f"first tenth: {short_peak:.0f} MB")
    print(f"until killed: {peak_before_kill:.0f} MB; resumed: {peak_after_resume:.0f} MB")
    print(f"ratio {ratio:.3f}; median error at the end {np.median(errors[-100:]):.2f} px")


def count_saved_frames(directory: Path) -> int:
    return max(
        (int(np.load(path).get("pushed_count", 0)) for path in directory.glob(".long*/*/state.npz")),
        default=0,
    )


if __name__ == "__main__":
    main()
