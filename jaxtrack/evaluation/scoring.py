"""Applies a protocol to labeled videos: selects their queries, runs a predictor and computes the metrics."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data_pipeline.sources import Dataset, DatasetOptions, open_dataset
from jaxtrack.errors import InputError
from jaxtrack.evaluation import metrics
from jaxtrack.evaluation.metrics import Row
from jaxtrack.evaluation.predictors import Predictor, build_video_path
from jaxtrack.evaluation.protocols import Protocol
from jaxtrack.evaluation.queries import QUERY_SELECTORS, QuerySet, build_query_array
from jaxtrack.files import check_outputs, save_bytes
from jaxtrack.io.video import ResampledVideo
from jaxtrack.labels import LabeledFlow, LabeledTracks, LabeledVideo
from jaxtrack.ops.coordinates import rescale
from jaxtrack.provenance import record_if_identical
from jaxtrack.threads import map_over_workers


def open_evaluation_dataset(
    data: str | os.PathLike, protocol: Protocol | None = None, **options: Any
) -> Dataset:
    """Open `data` with the frames that `protocol` requires. `options` are fields of `DatasetOptions`."""
    return open_dataset(data, DatasetOptions(blurred=protocol is not None and protocol.blurred, **options))


def select_queries(ground_truth: LabeledVideo, protocol: Protocol) -> QuerySet:
    """Resample the video and its labels as `protocol` specifies, and select the protocol's queries."""
    if not isinstance(ground_truth, LabeledTracks) or protocol.task == "flow":
        actual, expected = ("flow", "tracks") if isinstance(ground_truth, LabeledFlow) else ("tracks", "flow")
        raise InputError(f"{ground_truth.name} is labeled with {actual}, but the protocol scores {expected}.")
    video = ResampledVideo(ground_truth.video, protocol.video_size, protocol.frame_stride)
    xy, visible, has_label = (
        array[:: protocol.frame_stride]
        for array in (ground_truth.xy, ground_truth.visible, ground_truth.labelled)
    )
    if protocol.video_size:
        xy = rescale(xy, (ground_truth.video.height, ground_truth.video.width), protocol.video_size)
    return QUERY_SELECTORS[protocol.task](LabeledTracks(ground_truth.name, video, xy, visible, has_label))


def score_video(ground_truth: LabeledVideo, protocol: Protocol, predictor: Predictor) -> Row:
    """Return the name and scores of one video."""
    name = ground_truth.name
    if isinstance(ground_truth, LabeledFlow) and protocol.task == "flow":
        field = predictor.predict_flow(name, ground_truth.video)
        true_flow, true_visible = ground_truth.flow, ground_truth.visible
        return {"name": name} | metrics.compute_flow_scores(
            field.flow, field.visible, true_flow, true_visible
        )

    tracks, query_frame = select_queries(ground_truth, protocol)
    if not len(query_frame):
        return {"name": name}
    backward, size = protocol.task == "strided", (tracks.video.height, tracks.video.width)
    predicted = predictor.predict_tracks(name, tracks.video, build_query_array(tracks, query_frame), backward)
    if protocol.task in ("first", "strided"):
        frame_index = np.arange(len(predicted.xy))[:, None]
        is_predicted = frame_index != query_frame if backward else frame_index > query_frame
        scores = metrics.compute_tapvid_scores(
            predicted.xy, predicted.visible, tracks.xy, tracks.visible, tracks.labelled & is_predicted, size
        )
    else:
        scores = metrics.compute_pointodyssey_scores(predicted.xy, tracks.xy, tracks.labelled, size)
        scores |= metrics.compute_occlusion_scores(predicted.xy, tracks.xy, tracks.visible, size)
    return {"name": name, **scores}


def score_videos(
    videos: Iterable[LabeledVideo], protocol: Protocol, predictors: Sequence[Predictor]
) -> Iterator[Row]:
    """Yield a row for each video, in order. The `predictors` run concurrently, on one video each."""
    return map_over_workers(
        lambda ground_truth, predictor: score_video(ground_truth, protocol, predictor), videos, predictors
    )


def write_queries(
    videos: Iterable[LabeledVideo],
    protocol: Protocol,
    output_directory: Path,
    *,
    force: bool = False,
    data_directories: Iterable[Path] = (),
) -> None:
    """Write each video's queries to NAME.csv. Nothing is written unless every file passes `check_outputs`."""
    contents = {}
    for ground_truth in videos:
        buffer, path = io.BytesIO(), build_video_path(output_directory, ground_truth.name, ".csv")
        queries = build_query_array(*select_queries(ground_truth, protocol))
        np.savetxt(buffer, queries, ["%d", "%.4f", "%.4f"], ",", header="t,x,y", comments="")
        contents[path] = buffer.getvalue()
        record_if_identical(path, [contents[path]])
    check_outputs(contents, [], force=force, data_directories=data_directories)
    for path, content in contents.items():
        save_bytes(path, content)
