"""GIFT's texture measures and classes, and the `texture` command."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_allclose
from skimage.feature import graycomatrix, graycoprops
from support import run_command

from jaxtrack.analysis import texture
from jaxtrack.io.video.writer import write_video

GRAVEL = skimage.data.gravel()[:128, :128]


def convert_to_rgb(gray):
    return np.repeat(np.uint8(gray)[..., None], 3, -1)


@pytest.mark.parametrize("size", texture.WINDOW_SIZES)
@pytest.mark.parametrize("level_count", [1, 4, 256])
def test_co_occurrence_matches_scikit_image(size, level_count):
    windows = np.random.default_rng(size).integers(level_count, size=(3, size, size), dtype=np.uint8)
    scores = texture.measure_co_occurrence(windows)
    for index, window in enumerate(windows):
        matrix = graycomatrix(window, [1], [0, np.pi / 2], symmetric=True, normed=True).mean(3, keepdims=True)
        for name in ("contrast", "correlation", "dissimilarity", "energy"):
            assert_allclose(scores[f"glcm_{name}"][index], graycoprops(matrix, name).item(), atol=1e-9)
        # scikit-image squares these differences, but the paper does not.
        differences = abs(np.arange(256) - np.arange(256)[:, None])
        assert_allclose(scores["glcm_homogeneity"][index], (matrix[..., 0, 0] / (1 + differences)).sum())


def test_scores_of_a_single_red_pixel_match_values_computed_by_hand():
    image = np.zeros((40, 60, 3), np.uint8)
    image[10, 45, 0] = 200  # Its gray level is 60.
    point_scores = texture.measure_each_point(image, np.array([[45.0, 10], [10, 30]]))
    scores, background_scores = (
        {name: values[index] for name, values in point_scores.items()} for index in (0, 1)
    )
    assert list(texture.measure_region(image)) == list(scores)
    fractions = 1 / np.square(texture.WINDOW_SIZES)
    assert scores["r_var"] == pytest.approx(np.mean(200**2 * fractions * (1 - fractions)))
    assert (scores["g_var"], scores["orb_points"]) == (0, 1)
    assert scores["high_freq_energy"] + scores["low_freq_energy"] == pytest.approx(np.mean(60**2 * fractions))
    entropy = -fractions * np.log2(fractions) - (1 - fractions) * np.log2(1 - fractions)
    assert scores["lbp_entropy"] == pytest.approx(entropy.mean())
    assert set(background_scores.values()) == {0, 1}


def test_every_voting_measure_increases_with_texture():
    blurred = [cv2.GaussianBlur(GRAVEL, (0, 0), sigma) for sigma in (6, 1.5)]
    noise = np.random.default_rng(0).integers(256, size=GRAVEL.shape)
    images = [np.full_like(GRAVEL, 90), *blurred, GRAVEL, noise]
    image_scores = [texture.measure_region(convert_to_rgb(gray)) for gray in images]
    for name in texture.VOTING_MEASURES:
        values = [scores[name] for scores in image_scores]
        assert values[0] == 0, name
        if name == "lbp_entropy":  # Many pixels of white noise are local extrema, so its patterns vary less.
            values = values[:-1]
        if name == "orb_points":  # The strongest blur may have no corners either.
            values = values[1:]
        assert (np.diff(values) > 0).all(), name


def test_classes_split_three_four_three_and_ties_go_to_the_higher_class():
    def classify_rows(rows):
        objects = [dict(zip(texture.VOTING_MEASURES, map(float, row), strict=True)) for row in rows]
        return texture.classify_objects(objects)

    rows = [[rank] * 5 for rank in range(20)]
    assert classify_rows(rows) == ["low"] * 6 + ["mid"] * 8 + ["high"] * 6
    cases = {(0, 0, 9, 19, 19): "high", (0, 0, 9, 9, 19): "mid", (0, 0, 0, 19, 19): "low"}
    for scores, expected in cases.items():
        assert classify_rows([*rows, scores])[-1] == expected


@pytest.mark.parametrize("name", ["half.png", "half.mp4"])
def test_command_measures_a_mask_and_colors_the_uniform_half_blue(name, chdir_tmp_path, capsys):
    image = convert_to_rgb(np.hstack([np.full_like(GRAVEL, 128), GRAVEL]))
    cv2.imwrite("half.png", image)
    write_video("half.mp4", [image] * 3)
    cv2.imwrite("left.png", np.uint8(np.indices((128, 256))[1] < 120))
    assert run_command(f"texture {name} --json all.json") == 0
    assert "lbp_entropy" in capsys.readouterr().out
    blue, _, red = np.moveaxis(cv2.imread("half.texture.png").astype(int), -1, 0)
    assert (blue - red)[:, :110].min() > 0 > (blue - red)[:, 140:].mean()
    assert run_command(f"texture {name} --mask left.png --json left.json") == 0
    assert json.loads(Path("left.json").read_text())["rgb_variance"] < 1
    assert json.loads(Path("all.json").read_text())["rgb_variance"] > 300
    assert run_command(f"texture {name} --mask left.png -o left.png") == 1
