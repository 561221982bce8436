"""Runs a predictor on one labeled video, and draws its errors."""

import math

import numpy as np

from data_pipeline.sources import Dataset
from jaxtrack.config import make_unknown_name_error, require
from jaxtrack.evaluation.predictors import Predictor
from jaxtrack.evaluation.protocols import Protocol
from jaxtrack.evaluation.queries import QuerySet, build_query_array
from jaxtrack.evaluation.scoring import select_queries
from jaxtrack.io.flow import FlowFrame
from jaxtrack.io.video import Frame
from jaxtrack.labels import LabeledFlow
from jaxtrack.visualization.comparisons import TOLERANCE, draw_error_panel
from jaxtrack.visualization.drawing import assign_point_colors
from jaxtrack.visualization.flow_colors import colorize_flow, estimate_max_magnitude

MAX_POINTS = 64


def select_video_queries(dataset: Dataset, video_name: str | None) -> QuerySet:
    """Query each track of the named video where it is first visible. None selects the first video."""
    other_names = []
    for ground_truth in dataset.videos():
        if video_name in (None, ground_truth.name):
            queries = select_queries(ground_truth, Protocol(task="first"))
            require(len(queries.query_frame) > 0, f"{ground_truth.name} has no visible, labeled point.")
            return queries
        other_names.append(ground_truth.name)
    raise make_unknown_name_error("video", str(video_name), other_names)


def compare_tracks(
    queries: QuerySet, predictor: Predictor, panel_count: int = 4, tolerance: float = TOLERANCE
) -> Frame:
    """Return a row of `panel_count` frames, with the errors of up to `MAX_POINTS` truly visible points."""
    query_count = len(queries.query_frame)
    selected = np.arange(0, query_count, math.ceil(query_count / MAX_POINTS))
    ground_truth, query_frame = queries.ground_truth.select_tracks(selected), queries.query_frame[selected]
    video, true_xy = ground_truth.video, ground_truth.xy
    query_array = build_query_array(ground_truth, query_frame)
    xy = predictor.predict_tracks(ground_truth.name, video, query_array, backward=False).xy

    is_drawn = ground_truth.visible & ground_truth.labelled & (np.arange(len(xy))[:, None] >= query_frame)
    colors = assign_point_colors(true_xy[query_frame, np.arange(len(selected))].astype(np.float32))
    candidate_frames = np.flatnonzero(is_drawn.any(1))
    evenly_spaced = np.linspace(0, len(candidate_frames) - 1, panel_count).round().astype(int)
    panels = []
    for index in candidate_frames[evenly_spaced].tolist():
        frame, mask = next(video.frames(index)), is_drawn[index]
        panels.append(draw_error_panel(frame, xy[index, mask], true_xy[index, mask], colors[mask], tolerance))
    return np.concatenate(panels, 1)


def compare_flow(ground_truth: LabeledFlow, predictor: Predictor) -> Frame:
    """Return the predicted flow on the left of the true flow, on the same color scale."""
    predicted = predictor.predict_flow(ground_truth.name, ground_truth.video)
    expected = FlowFrame(0, ground_truth.flow, ground_truth.visible, ground_truth.visible.astype(np.float32))
    max_magnitude = max(estimate_max_magnitude(ground_truth.flow), 1.0)
    return np.concatenate([colorize_flow(field, max_magnitude) for field in (predicted, expected)], 1)
