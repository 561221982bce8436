"""Loss values on examples computed by hand, and tiny models that learn from the published losses."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import TINY_MODELS
from toy_training import generate_slide_batches

import jaxtrack
from jaxtrack.models import Estimates, Slots
from jaxtrack.models.base import Iterates
from jaxtrack.training.batch import Clip
from jaxtrack.training.config import RunConfig, TrainConfig
from jaxtrack.training.initialization import initialize_params
from jaxtrack.training.loop import train
from jaxtrack.training.losses import LOSSES, tracking_loss
from jaxtrack.training.optimizer import OptimizerConfig

LN2, LN3 = np.log(2), np.log(3)
VISIBLE_LOSS, HIDDEN_LOSS = -np.log(0.75), -np.log(0.25)
"""The cross-entropy of the logit ln 3, a probability of 0.75, for a visible and for a hidden point."""


def compute_terms(loss_name, query_frame=0, is_offline=False, visible_logit=0.0):
    """Evaluate a loss on one point, which is visible on frames 0 and 1 and hidden on frame 2.

    There are two windows of two frames, so frame 3 is padding. The error is (16, 12), of length 20, after the
    first iteration, and (4, 3), of length 5, after the second. The frames are 21 pixels wide and 11 high.
    """
    visible = jnp.array([[True], [True], [False]])
    frames = np.zeros((3, 11, 21, 3), np.uint8)
    clip = Clip(frames, jnp.zeros((3, 1, 2)), visible, jnp.ones_like(visible), jnp.array([query_frame]))
    xy = jnp.array([[16.0, 12], [4, 3]])[:, None, None] * jnp.ones((2, 1, 1))
    # CoTracker2 and ALTracker predict visibility only after the last iteration.
    visibility_count = 1 if loss_name in ("cotracker2", "altracker") else 2
    visible_logits = jnp.full((visibility_count, 2, 1), visible_logit)
    confidence_logits = jnp.zeros((2, 2, 1)).at[1].set(LN3)
    window_queries = [Slots(xy[0, 0], clip.query_frame - start, visible[0]) for start in (0, 2)]
    windows = [
        Iterates.from_iterations(xy, visible_logits, confidence_logits, queries, is_offline)
        for queries in window_queries
    ]
    trace = jax.tree.map(lambda *arrays: jnp.stack(arrays), *windows)
    estimates = windows[0].get_final_estimates()._replace(trace=trace)
    return {key: float(value) for key, value in LOSSES[loss_name](estimates, clip).items()}


def test_tracking_loss_counts_only_labeled_entries_after_the_query():
    # Only each point's last entry counts. The second point is hidden there, with an error of 10 px.
    xy = jnp.zeros((3, 2, 2)).at[2, 1].set(jnp.array([6.0, 8.0])).at[:2].set(99)
    has_label, visible = jnp.array([[[1, 1], [0, 1], [1, 1]], [[1, 1], [1, 1], [1, 0]]], bool)
    logits = jnp.full((3, 2), LN3)
    clip = Clip(None, 0 * xy, visible, has_label, jnp.array([0, 1]))
    terms = tracking_loss(Estimates(xy, logits, logits), clip)
    assert terms["position"] == pytest.approx((np.log(1.1) + 0.15 * np.log(11)) / 2, rel=1e-3)
    assert terms["visibility"] == pytest.approx((VISIBLE_LOSS + HIDDEN_LOSS) / 2)
    assert terms["confidence"] == pytest.approx(terms["visibility"] / 2)


def test_hidden_point_without_a_position_supervises_only_visibility():
    is_first_frame, xy, logits = jnp.array([[True], [False]]), jnp.zeros((2, 1, 2)), jnp.full((2, 1), LN3)
    clip = Clip(None, xy, is_first_frame, is_first_frame, jnp.array([0]), known_hidden=~is_first_frame)
    terms = tracking_loss(Estimates(xy + 9, logits, logits), clip)
    assert (terms["position"], terms["visibility"]) == (0, pytest.approx(HIDDEN_LOSS))


def test_iterated_loss_averages_log_errors_over_windows_and_iterations():
    # The first window has weight 1, and the second, where the point is hidden, has weight 0.15.
    first_error, second_error = np.log1p(np.sqrt(20**2 + 0.01)), np.log1p(np.sqrt(5**2 + 0.01))
    assert compute_terms("iterated", visible_logit=LN3) == pytest.approx(
        {
            "position": (1 + 0.15) * (0.8 * first_error + second_error) / 4,
            "visibility": 0.5 * (VISIBLE_LOSS + HIDDEN_LOSS) / 2,
        }
    )


def test_cotracker2_loss_sums_l2_errors_over_windows():
    expected = {"position": 2 * (0.8 * 20 + 5), "visibility": 2 * LN2}
    assert compute_terms("cotracker2") == pytest.approx(expected)


def test_altracker_loss_sums_l1_errors_over_the_windows_from_the_query_on():
    window_error = 0.8 * (16 + 12) + (4 + 3)
    assert compute_terms("altracker", visible_logit=LN3) == pytest.approx(
        {"position": 2 * window_error, "visibility": VISIBLE_LOSS + HIDDEN_LOSS}
    )
    assert compute_terms("altracker", query_frame=2, visible_logit=LN3) == pytest.approx(
        {"position": window_error, "visibility": HIDDEN_LOSS}
    )


@pytest.mark.parametrize(
    ("loss_name", "first_error", "second_error"),
    [("cotracker3", (78 + 54) / 2, (8 + 4.5) / 2), ("alltracker", 14, 3.5)],
)
def test_cotracker3_and_alltracker_losses_average_over_windows_and_iterations(
    loss_name, first_error, second_error
):
    assert compute_terms(loss_name) == pytest.approx(
        {
            "position": 0.05 * (0.8 * first_error + second_error) / 4,
            "hidden": 0.01 * (0.8 * 14 + 3.5) / 4,
            "visibility": LN2,
            "confidence": (LN2 - np.log(0.75)) / 4,
        }
    )


def test_frames_before_the_query_count_only_offline():
    assert compute_terms("cotracker3", query_frame=2)["position"] == 0
    assert compute_terms("cotracker3", query_frame=2, is_offline=True) == compute_terms("cotracker3")


def test_spot_loss_scales_errors_by_the_frame_size():
    first_error, second_error = (16 / 20 + 12 / 10) / 2, (4 / 20 + 3 / 10) / 2
    assert compute_terms("spot") == pytest.approx(
        {"position": 1000 * (0.8 * first_error + second_error), "visibility": 1.8 * LN2}
    )


def test_spot_pairs_loss_averages_pixel_errors_over_the_frames_after_the_query():
    frame_error = 0.8 * (16 + 12) / 2 + (4 + 3) / 2
    assert compute_terms("spot_pairs", visible_logit=LN3) == pytest.approx(
        {"position": frame_error, "visibility": 1.8 * (VISIBLE_LOSS + HIDDEN_LOSS) / 2}
    )
    # Only frame 2 follows this query, but the divisor remains the 2 frames after the first.
    assert compute_terms("spot_pairs", query_frame=1, visible_logit=LN3) == pytest.approx(
        {"position": frame_error / 2, "visibility": 1.8 * HIDDEN_LOSS / 2}
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cotracker2", "cotracker3", "offline", "spot", "alltracker"])
def test_tiny_model_learns_two_opposite_motions(name, tmp_path):
    model = replace(TINY_MODELS[name], size=(32, 32))
    optimizer = OptimizerConfig(method="adamw", learning_rate=1e-2)
    config = TrainConfig(run=RunConfig(steps=80, batch_size=2), model=model, optimiser=optimizer)
    tracker = jaxtrack.load(train(config, generate_slide_batches, tmp_path, progress=False), support_grid=0)
    batch = next(generate_slide_batches(0, 0, [0, 1]))
    for frames, xy in zip(batch.frames, batch.xy, strict=True):
        tracks = tracker.track(frames, np.insert(xy[0], 0, 0, axis=1))
        assert abs(tracks.xy - xy).mean() < 0.5 * abs(xy[0] - xy).mean()
    if "refiner" in tracker.params:
        expected = initialize_params(config)["refiner"]["time_table"]
        assert_array_equal(tracker.params["refiner"]["time_table"], expected)
