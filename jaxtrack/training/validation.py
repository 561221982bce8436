"""Validation during a run, with the same tracker and metrics as `jaxtrack eval`."""

from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxtrack.evaluation.comparison import compare_flow, compare_tracks
from jaxtrack.evaluation.metrics import Scores, average_scores, has_scores
from jaxtrack.evaluation.predictors import create_predictors
from jaxtrack.evaluation.protocols import Protocol
from jaxtrack.evaluation.scoring import score_videos, select_queries
from jaxtrack.inference.tracker import Tracker
from jaxtrack.io.video import Frame
from jaxtrack.labels import LabeledFlow, LabeledVideo
from jaxtrack.models.base import Model, Params


class Validator(NamedTuple):
    """Scores a model on `videos` under `protocol`."""

    videos: Sequence[LabeledVideo]
    protocol: Protocol

    def __call__(self, model: Model, params: Params) -> tuple[Scores, Frame]:
        """Return the mean scores, and a comparison image of the first video that has scores."""
        predictors, _ = create_predictors(Tracker(model, jax.device_get(params)), self.protocol)
        rows = list(score_videos(self.videos, self.protocol, predictors))
        scores = average_scores(rows)
        example = next(video for video, row in zip(self.videos, rows, strict=True) if has_scores(row))
        if isinstance(example, LabeledFlow):
            return scores, compare_flow(example, predictors[0])
        return scores, compare_tracks(select_queries(example, self.protocol), predictors[0])
