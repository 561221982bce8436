"""Metrics and query selection, against values computed by hand and by the benchmarks' official scripts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import ROOT

from data_pipeline.sources.cvo import compute_consistency_mask
from jaxtrack.evaluation import metrics, queries
from jaxtrack.io.video import open_video
from jaxtrack.labels import LabeledTracks

REFERENCE_DIRECTORY = ROOT.parent / "shared" / "formats"
requires_reference = pytest.mark.skipif(
    not REFERENCE_DIRECTORY.is_dir(), reason=f"the official scores are not in {REFERENCE_DIRECTORY}"
)


def read_cases(benchmark, required_key):
    """Return the arrays of each reference case that has `required_key`, without the case's key prefix."""
    with np.load(REFERENCE_DIRECTORY / f"{benchmark}_metrics.npz") as arrays:
        prefixes = [key.removesuffix(required_key) for key in arrays if key.endswith(f"/{required_key}")]
        assert prefixes
        return [
            {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
            for prefix in prefixes
        ]


def make_blank_video(frame_count, size):
    return open_video(np.broadcast_to(np.uint8(0), (frame_count, *size, 3)))


def test_tapvid_scores_match_values_computed_by_hand():
    # At 256 × 256 the errors are 0, 3, 0, 0 and 50. The last entry is not scored.
    xy = np.array([[[0.0, 0], [6, 0], [0, 0], [0, 0], [100, 0]]])
    visible, true_visible, is_scored = np.array(
        [[[1, 1, 0, 1, 1]], [[1, 1, 1, 0, 1]], [[1, 1, 1, 1, 0]]], bool
    )
    scores = metrics.compute_tapvid_scores(xy, visible, 0 * xy, true_visible, is_scored, (128, 512))
    assert scores == pytest.approx({"AJ": (2 * 20 + 3 * 50) / 5, "delta_avg": 100 * 13 / 15, "OA": 50})


@requires_reference
@pytest.mark.parametrize("mode", ["first", "strided"])
def test_tapvid_scores_match_the_official_script(mode):
    keys = {"AJ": "average_jaccard", "delta_avg": "average_pts_within_thresh", "OA": "occlusion_accuracy"}
    for case in read_cases("tapvid", "pred_tracks"):
        for video_index, query_points in enumerate(case["query_points"]):
            xy, hidden, true_xy, true_hidden = (
                case[key][video_index].swapaxes(0, 1)
                for key in ("pred_tracks", "pred_occluded", "gt_tracks", "gt_occluded")
            )
            frame_index, query_frame = np.arange(len(xy))[:, None], np.rint(query_points[:, 0])
            is_scored = frame_index > query_frame if mode == "first" else frame_index != query_frame
            scores = metrics.compute_tapvid_scores(xy, ~hidden, true_xy, ~true_hidden, is_scored, (256, 256))
            for key, reference_key in keys.items():
                assert_allclose(scores[key] / 100, case[f"{mode}/{reference_key}"][video_index], atol=1e-6)


@requires_reference
@pytest.mark.parametrize("mode", ["first", "strided"])
def test_tapvid_queries_match_the_official_script(mode):
    (case,) = read_cases("tapvid", "points")
    xy, visible = case["points"].swapaxes(0, 1), ~case["occluded"].T
    tracks = LabeledTracks("a", make_blank_video(len(xy), (256, 256)), xy, visible, np.ones_like(visible))
    ground_truth, query_frame = queries.QUERY_SELECTORS[mode](tracks)
    assert_allclose(ground_truth.xy.swapaxes(0, 1), case[f"{mode}/target_points"].squeeze())
    assert_allclose(query_frame, case[f"{mode}/query_points"].squeeze()[:, 0])


@requires_reference
def test_pointodyssey_and_dynamic_replica_scores_match_the_official_scripts():
    keys = {
        "delta_avg": "pips2/d_avg",
        "MTE": "pips2/median_l2",
        "survival_16": "pips2/survival_16",
        "survival_50": "pips2/survival_50",
        "survival": "cotracker/survival",
        "delta_all": "cotracker/accuracy",
        "delta_vis": "cotracker/accuracy_vis",
        "delta_occ": "cotracker/accuracy_occ",
    }
    for case in read_cases("pointodyssey", "pred_tracks"):
        xy, true_xy, size = case["pred_tracks"][0], case["gt_tracks"][0], tuple(map(int, case["image_hw"]))
        scores = metrics.compute_pointodyssey_scores(xy, true_xy, case["valid"][0] > 0, size)
        scores |= metrics.compute_occlusion_scores(xy, true_xy, case["visible"][0] > 0, size)
        for key, reference_key in keys.items():
            assert_allclose(scores[key], case[reference_key], atol=1e-3, err_msg=key)


@requires_reference
@pytest.mark.parametrize("max_tracks", [256, 10])
def test_pointodyssey_track_selection_matches_the_official_script(max_tracks, monkeypatch):
    monkeypatch.setattr(queries, "MAX_TRACKS", max_tracks)
    (case,) = read_cases("pointodyssey", "trajs_2d")
    flags, xy = case["visibilities"], case["trajs_2d"].astype(np.float32)
    tracks = LabeledTracks("a", make_blank_video(len(xy), (540, 960)), xy, flags == 1, flags < 2)
    selected = queries.select_pointodyssey_queries(tracks).ground_truth
    for key, actual in {
        "trajs": selected.xy,
        "visibs": selected.visible,
        "valids": selected.labelled,
    }.items():
        assert_allclose(actual, case[f"max{max_tracks}/{key}"], atol=1e-3)


@requires_reference
@pytest.mark.parametrize(("split", "tolerance"), [("dot_clean", 0.01), ("dot_extended", 0.1)])
def test_cvo_scores_match_the_official_script(split, tolerance):
    for case in read_cases("cvo", "pred_flow"):
        true_flow = case["bflow"][0]
        true_visible = compute_consistency_mask(true_flow, case["fflow"][0], tolerance)
        assert (true_visible == case[f"{split}/visible"].squeeze()).all()
        flow, visible = case["pred_flow"][0], case["pred_visible"][0] > 0
        scores = metrics.compute_flow_scores(flow, visible, true_flow, true_visible)
        for key in ("EPE_all", "EPE_vis", "EPE_occ"):
            assert_allclose(scores[key], case[f"{split}/{key.lower()}"], atol=1e-3)
        assert_allclose(scores["OA"] / 100, case[f"{split}/occlusion_accuracy"], atol=1e-3)
        assert_allclose(scores["IoU"] / 100, case[f"{split}/iou"], atol=1e-3)
