"""Tracking on two devices. It runs in a subprocess, because JAX fixes the device count at start-up."""

import os
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal
from support import run_python

from data_pipeline.slide import slide
from jaxtrack import Tracks, grid_queries
from jaxtrack.io.video.writer import write_video

TWO_DEVICE_SCRIPT = """
import jax, numpy as np, jaxtrack
from jaxtrack.cli import main
from jaxtrack.inference import slots
from jaxtrack.io.video import open_video

device_ids, scan = [], slots._scan

def record_device(*arguments):
    state, windows = scan(*arguments)
    device_ids.append(windows.packed.device.id)
    return state, windows

slots._scan = record_device
tracker, queries = jaxtrack.load(size=(128, 160)), np.load("queries.npy")
tracker.track("a.mp4", queries).save("spread.npz")
assert set(device_ids) == {0, 1}

stream = tracker.on(*jax.devices()[::-1]).stream(queries)
first, *rest = open_video("a.mp4").frames()
stream.push(first)
stream.remove(200)
stream.add([[50, 50]])  # In the freed slot, on the second device.
np.save("stream.npy", stream.push(rest).xy)

device_ids.clear()
tracker.on(jax.devices()[1]).track("a.mp4", queries)
assert set(device_ids) == {1}

device_ids.clear()
try:
    main("track a.mp4 none.mp4 b.mp4 --size 128x160 --grid 2 -o out".split())
except SystemExit as error:
    assert error.code == 1 and set(device_ids) == {0, 1}
"""


def test_points_and_videos_spread_over_devices_give_the_same_tracks(tracker, chdir_tmp_path):
    queries = grid_queries(17, 96, 128).txy
    np.save("queries.npy", queries)
    write_video("a.mp4", slide(5))
    write_video("b.mp4", slide(4)[::-1])
    process = run_python("-c", TWO_DEVICE_SCRIPT, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"})
    assert process.returncode == 0, process.stderr

    single_device_xy = tracker.track("a.mp4", queries).xy
    assert_array_equal(Tracks.load("spread.npz").xy, single_device_xy)
    assert_array_equal(np.load("stream.npy")[:, :-1], np.delete(single_device_xy[1:], 200, 1))
    assert_array_equal(np.load("stream.npy")[:, -1], tracker.track("a.mp4", [[1, 50, 50]]).xy[1:, 0])
    assert "none.mp4" in process.stderr and len(list(Path("out").iterdir())) == 2
    for name in "ab":
        expected = tracker.track(f"{name}.mp4", grid_queries(2, 96, 128))
        assert_array_equal(Tracks.load(f"out/{name}.npz").xy, expected.xy)
