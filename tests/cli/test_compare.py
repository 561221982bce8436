"""Comparison images, and the `compare` command."""

import cv2
import numpy as np
from support import run_command

from data_pipeline.slide import slide, slide_truth
from jaxtrack.evaluation.comparison import compare_tracks
from jaxtrack.evaluation.predictors import FilePredictor
from jaxtrack.evaluation.queries import QuerySet
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video
from jaxtrack.labels import LabeledTracks


def test_correct_points_are_circles_incorrect_ones_crosses_and_hidden_ones_omitted(tmp_path):
    true_xy = np.tile(np.float32([[20, 20], [220, 20], [120, 200]]), (2, 1, 1))
    visible = np.array([[True] * 3, [True, True, False]])
    video = open_video(np.zeros((2, 256, 256, 3), np.uint8))
    queries = QuerySet(LabeledTracks("a", video, true_xy, visible, np.ones_like(visible)), np.zeros(3, int))
    # The bounding box of the visible points is 200 px wide, so an error of up to 20 px is correct.
    np.savez(tmp_path / "a.npz", xy=true_xy + np.array([[0, 19], [0, 21], [0, 0]]), visible=visible)
    second_panel = compare_tracks(queries, FilePredictor(tmp_path), panel_count=2)[:, 256:]
    drawn = second_panel.max(-1) > 100
    assert (drawn[39, 20], drawn[39, 23], drawn[30, 20]) == (False, True, False)
    assert (drawn[41, 220], drawn[44, 223], drawn[41, 224], drawn[30, 220]) == (True, True, False, True)
    assert not drawn[100:].any()


def test_command_draws_one_row_per_model(chdir_tmp_path, capsys):
    write_video("data/a/video.mp4", slide(6))
    points = (slide_truth([[0, 20, 30]], 6).swapaxes(0, 1) + 0.5) / (128, 96)
    np.savez("data/a/labels.npz", points=points, occluded=np.zeros((1, 6)))
    assert run_command("compare data compact compact -o sheet.png --frames 3 --size 128x160") == 0
    assert cv2.imread("sheet.png").shape == (2 * 256, 3 * 341, 3)
    assert run_command("compare data compact -o sheet.png --video b") == 1
    assert "Unknown video 'b': choose from a" in capsys.readouterr().err
    assert run_command("compare data compact -o sheet.png --channel 7") == 1
    assert "channel" in capsys.readouterr().err
