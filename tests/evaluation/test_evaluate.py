"""`jaxtrack.evaluate` and its `Report`."""

import json
import math

import numpy as np
import pytest
from support import DenseShiftModel, ShiftModel, run_python

import jaxtrack
from data_pipeline.slide import slide, slide_truth
from jaxtrack import InputError
from jaxtrack.evaluation.baselines import BASELINES
from jaxtrack.evaluation.predictors import FilePredictor, create_predictors
from jaxtrack.evaluation.protocols import PROTOCOLS, Protocol
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video
from jaxtrack.labels import LabeledFlow, LabeledTracks

XY = slide_truth([[0, 20, 30], [0, 60, 40]], 4).astype(np.float32)
ALL_TRUE = np.ones((4, 2), bool)
VIDEO = LabeledTracks("slide", open_video(slide(4)), XY, ALL_TRUE, ALL_TRUE)
PARAMS = {"gain": np.float32(1)}


class OffsetPredictor:
    """Predicts the true tracks with an error of 1.5 px in x, which is 3 px at 256 × 256."""

    def predict_tracks(self, name, video, queries, backward):
        return jaxtrack.Predictions(XY + np.float32([1.5, 0]), ALL_TRUE, np.ones((4, 2), np.float32))

    def predict_flow(self, name, video):
        raise NotImplementedError


def test_custom_predictor_is_scored_and_a_video_without_queries_is_skipped():
    rows, hidden_video = [], LabeledTracks("hidden", VIDEO.video, XY, ~ALL_TRUE, ALL_TRUE)
    report = jaxtrack.evaluate(OffsetPredictor(), [VIDEO, hidden_video], on_video=rows.append)
    assert isinstance(report, jaxtrack.Report)
    assert report.means == pytest.approx({"AJ": 60, "delta_avg": 60, "OA": 100})
    assert rows == report.videos == [{"name": "slide", **report.means}, {"name": "hidden"}]
    assert (report.protocol_name, report.predictor_info) == ("first", {"model": "OffsetPredictor"})


def test_dataset_path_is_scored_by_its_own_protocol_without_output(tmp_path, capsys):
    for name in "ab":
        write_video(tmp_path / name / "video.mp4", slide(4))
        points = (XY.swapaxes(0, 1) + 0.5) / (128, 96)
        np.savez(tmp_path / name / "labels.npz", points=points, occluded=~ALL_TRUE.T)
    report = jaxtrack.evaluate("lucas-kanade", tmp_path, video_count=1)
    assert ([row["name"] for row in report.videos], report.protocol) == (["a"], PROTOCOLS["first"])
    assert report.means["AJ"] > 95
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("model_size", "expected_size"), [(None, (8, 8)), ((16, 16), (16, 16))])
def test_protocol_and_settings_apply_to_a_copy_of_a_tracker(model_size, expected_size):
    tracker = jaxtrack.Tracker(ShiftModel(), PARAMS, overwrite_query=False)
    original_settings = tracker.settings
    protocol = Protocol(task="first", model_size=model_size, settings={"one_at_a_time": True, "span": 8})
    report = jaxtrack.evaluate(tracker, [VIDEO], protocol, settings={"span": 6})
    changes = {"one_at_a_time": True, "span": 6, "size": expected_size}
    assert report.predictor_info == {"model": ShiftModel.name} | original_settings | changes
    assert (report.protocol_name, tracker.settings) == ("custom", original_settings)


@pytest.mark.parametrize("size", [None, (8, 16)])
def test_model_settings_preserve_whether_the_size_of_a_tracker_is_fixed(size):
    tracker = jaxtrack.Tracker(ShiftModel(size=(8, 16)), PARAMS, size=size)
    predictors, _ = create_predictors(tracker, Protocol(task="first", settings={"span": 6}))
    portrait_size = (32, 16)
    assert predictors[0].tracker.get_settings(portrait_size)["size"] == list(size or (16, 8))


def test_registered_protocol_and_baseline_are_found_by_name(monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "every-second", Protocol(task="first", frame_stride=2))
    monkeypatch.setitem(BASELINES, "constant", lambda _, __, xy: (xy + (4, 2), np.ones(len(xy), bool)))
    assert jaxtrack.evaluate("constant", [VIDEO], "every-second").means["AJ"] == 100
    assert jaxtrack.evaluate("constant", [VIDEO], "first").means["AJ"] < 50


def test_saved_report_has_null_for_nan_and_does_not_replace_a_foreign_file(tmp_path):
    flow, visible = np.zeros((96, 128, 2), np.float32), np.ones((96, 128), bool)
    np.savez(tmp_path / "a.npz", flow=flow + (3, 4), visible=visible)
    report = jaxtrack.evaluate(FilePredictor(tmp_path), [LabeledFlow("a", VIDEO.video, flow, visible)], "cvo")
    assert math.isnan(report.means["EPE_occ"])
    path = tmp_path / "scores.json"
    path.write_text("user data")
    with pytest.raises(InputError, match="force"):
        report.save(path)
    report.save(path, force=True)
    saved = json.loads(path.read_text())
    assert (saved["EPE_all"], saved["EPE_occ"], saved["videos"][0]["EPE_occ"]) == (5, None, None)
    assert (saved["protocol"]["name"], saved["tracker"]) == ("cvo", {"tracks": str(tmp_path)})


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        ("dis", [VIDEO], {"settings": {"size": (64, 64)}}, "dis has no settings, got size"),
        ("dis", [VIDEO], {"video_count": 1}, "require a path as data, got list"),
        ("dis", "procedural", {"video_count": 0}, "video_count must be at least 1, got 0"),
        ("dis", [VIDEO], {"protocol": "frist"}, "did you mean 'first'"),
        ("dis", [], {}, "No video has a track"),
        (jaxtrack.Tracker(DenseShiftModel(), PARAMS), [VIDEO], {"settings": {"spam": 1}}, "Unknown setting"),
    ],
)
def test_invalid_arguments_are_rejected(model, data, options, message):
    with pytest.raises(InputError, match=message):
        jaxtrack.evaluate(model, data, **options)


def test_public_functions_are_imported_lazily():
    script = "import sys, jaxtrack; print({'evaluate', 'train'} <= set(dir(jaxtrack)), 'jax' in sys.modules)"
    assert run_python("-c", script).stdout == "True False\n"
