"""`jaxtrack.evaluate`: scores a model on a labeled dataset."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from data_pipeline.sources import GIFT, Dataset
from jaxtrack.config import check_range, require
from jaxtrack.evaluation.gift import average_by_subset
from jaxtrack.evaluation.metrics import Row, average_scores
from jaxtrack.evaluation.predictors import ModelSource, create_predictors
from jaxtrack.evaluation.protocols import PROTOCOLS, Protocol
from jaxtrack.evaluation.report import Report
from jaxtrack.evaluation.scoring import open_evaluation_dataset, score_videos
from jaxtrack.labels import LabeledVideo


def evaluate(
    model: ModelSource,
    data: str | os.PathLike | Dataset | Iterable[LabeledVideo],
    protocol: str | Protocol | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    split: str = "",
    video_count: int | None = None,
    on_video: Callable[[Row], object] | None = None,
) -> Report:
    """Score a model on a labeled dataset, as `jaxtrack eval` does. Videos are spread over the local devices.

    Args:
        model: A name or path, as for `load`; a `Tracker`; the baseline "lucas-kanade" or "dis"; or a
            `Predictor`, such as a `FilePredictor` for saved tracks. The protocol's settings apply to a model
            that is loaded here, and to a copy of a `Tracker`.
        data: The path of a dataset; "procedural" or "rooms"; an opened `Dataset`; or an iterable of
            `LabeledTracks` or `LabeledFlow`.
        protocol: A name in `PROTOCOLS`, or a `Protocol`. The default is the dataset's own, or "first" for
            an iterable.
        settings: Keyword arguments of `load`, as in `{"size": (256, 256)}`. They override the protocol's.
        split: The split to read, if `data` is a path. The default is the split that papers report.
        video_count: Score only the first this many videos, if `data` is a path.
        on_video: Called with each video's name and scores, as one dictionary, as soon as they are known.

    Returns:
        The scores of each video, their means, and the settings that produced them.

    Raises:
        InputError: The data or model can't be read, a setting is invalid, the protocol does not fit the
            labels, or no video has a track to query.
    """
    if isinstance(data, str | os.PathLike):
        if video_count is not None:
            check_range("video_count", video_count, 1)
        requested = PROTOCOLS[protocol] if isinstance(protocol, str) else protocol
        data = open_evaluation_dataset(data, requested, split=split, videos=video_count)
    else:
        require(
            not split and video_count is None,
            f"split and video_count require a path as data, got {type(data).__name__}.",
        )
    kind = data.kind if isinstance(data, Dataset) else None
    videos = data.videos() if isinstance(data, Dataset) else data

    protocol_name = "custom"
    if not isinstance(protocol, Protocol):
        protocol_name = protocol or (kind.protocol if kind else "first")
        protocol = PROTOCOLS[protocol_name]
    predictors, predictor_info = create_predictors(model, protocol, settings)
    rows = []
    for row in score_videos(videos, protocol, predictors):
        rows.append(row)
        if on_video:
            on_video(row)
    return Report(
        means=average_scores(rows),
        videos=rows,
        subsets=average_by_subset(rows) if kind is GIFT else {},
        protocol=protocol,
        protocol_name=protocol_name,
        data_name=kind.name if kind else "custom",
        predictor_info=predictor_info,
    )
