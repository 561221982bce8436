"""Tracks from MOVi's geometry, compared with Kubric's own outputs and with an analytic scene."""

import itertools

import numpy as np
import pytest
from markers import needs_tensorflow
from numpy.testing import assert_allclose, assert_array_equal
from support import ROOT

from data_pipeline.sources import DatasetOptions, kubric, open_dataset
from data_pipeline.sources.kubric_geometry import allocate_quotas, compute_tracks, sample_pixels
from jaxtrack import InputError

REFERENCE_DIRECTORY = ROOT.parent / "shared/formats"
needs_reference = pytest.mark.skipif(
    not REFERENCE_DIRECTORY.is_dir(), reason=f"Kubric's outputs are not in {REFERENCE_DIRECTORY}"
)


@needs_reference
@needs_tensorflow
def test_tracks_and_visibility_match_kubric():
    golden = np.load(REFERENCE_DIRECTORY / "kubric_tracks.npz")
    scenes = list(kubric.read_scenes(REFERENCE_DIRECTORY / "kubric_sample", "train"))
    assert len(scenes) == 2
    for scene, case in itertools.product(scenes, ("full", "crop", "default")):
        prefix = f"{scene['metadata']['video_name'].decode()}/{case}"
        xy, visible = compute_tracks(scene, golden[f"{prefix}/query_pixels"])
        low, high = golden[f"{prefix}/window"].reshape(2, 2)[:, ::-1]
        cropped = (xy + 0.5 - low) / (high - low) * 64
        assert_allclose(cropped.swapaxes(0, 1), golden[f"{prefix}/target_points"], atol=0.01)
        assert_array_equal(~(visible & (abs(cropped - 32) <= 32).all(-1)).T, golden[f"{prefix}/occluded"])


@needs_reference
@pytest.mark.parametrize("case", range(4))
def test_quotas_match_kubric(case):
    golden = np.load(REFERENCE_DIRECTORY / "kubric_tracks.npz")
    counts, budget, max_fraction, expected = (
        golden[f"quota/{case}/{key}"] for key in ("counts", "tracks_to_sample", "max_sampled_frac", "result")
    )
    assert_array_equal(allocate_quotas(counts, int(budget), float(max_fraction)), expected[: len(counts)])


@needs_reference
@needs_tensorflow
def test_sample_is_detected_and_missing_split_is_reported():
    videos = list(
        open_dataset(
            REFERENCE_DIRECTORY / "kubric_sample", DatasetOptions(training=True, point_count=50)
        ).videos()
    )
    assert [(video.name, video.xy.shape) for video in videos] == [("0", (24, 50, 2)), ("1", (24, 50, 2))]
    with pytest.raises(InputError, match=r"split 'validation'.*train"):
        next(open_dataset(REFERENCE_DIRECTORY / "kubric_sample", DatasetOptions()).videos())


def test_floor_tracks_under_camera_that_translates_then_passes_below():
    height, width, focal = 16, 32, 40
    y, x = np.mgrid[:height, :width]
    depth = 10 * np.hypot(1, np.hypot(x - 15.5, y - 7.5) / focal)
    scene = {
        "segmentations": np.zeros((3, height, width, 1), np.uint8),
        "depth": np.tile(np.uint16(depth / 20 * 65535)[..., None], (3, 1, 1, 1)),
        "normal": np.zeros((3, height, width, 3), np.uint16),
        "object_coordinates": np.zeros((3, height, width, 3), np.uint16),
        "metadata": {"depth_range": (0, 20)},
        "camera": {
            "focal_length": 40,
            "sensor_width": 32,
            "positions": np.array([[0, 0, 10], [1, 0.5, 10], [0, 0, -1]]),
            "quaternions": np.array([[1.0, 0, 0, 0]] * 3),
        },
        "instances": {"bboxes_3d": np.zeros((1, 3, 8, 3)), "quaternions": np.ones((1, 3, 4))},
    }
    xy, visible = compute_tracks(scene, np.array([[0, 3, 20], [0, 9, 2]]))
    assert_allclose(xy, [[[20, 3], [2, 9]], [[16, 5], [-2, 11]], np.full((2, 2), np.nan)], atol=0.01)
    assert visible.tolist() == [[True, True], [True, False], [False, False]]
    assert (
        len(np.unique(sample_pixels(scene, 100, np.random.default_rng(0)), axis=0)) == 3
    )  # A tenth of 4 × 8.
