"""Texture reports for footage, labeled datasets and meshes, from the measures in `analysis.texture`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool

from data_pipeline.gift.subset_names import get_subset_name
from data_pipeline.sources import GIFT, Dataset
from jaxtrack.analysis import texture
from jaxtrack.analysis.texture import Scores
from jaxtrack.errors import InputError
from jaxtrack.io.video import TIFF_SUFFIXES, EncodedImageVideo, Frame, Video, open_video
from jaxtrack.labels import LabeledTracks, LabeledVideo
from jaxtrack.threads import get_cpu_count, map_in_threads
from jaxtrack.visualization.drawing import overlay_heat_map
from jaxtrack.visualization.plots import plot_measures


def open_image_or_video(path: Path, read_options: dict[str, Any]) -> Video:
    """Open a video, or a still image as a video of one frame."""
    is_still = path.is_file() and path.suffix.lower() not in (".gif", *TIFF_SUFFIXES)
    if is_still and not read_options and cv2.haveImageReader(str(path)):
        return EncodedImageVideo(str(path), [path])
    return open_video(path, **read_options)


def draw_strength_map(frame: Frame, mask: Bool[np.ndarray, "H W"] | None) -> Frame:
    """Return `frame` with a heat map of texture strength inside `mask`, and dimmed outside it."""
    image = overlay_heat_map(frame, texture.compute_strength_map(frame))
    if mask is not None:
        image[~mask] = frame[~mask] // 3
    return image


def measure_dataset(dataset: Dataset, name: str) -> dict[str, Scores]:
    """Return the mean scores around the labeled points: by subset for GIFT, and otherwise under `name`."""

    def measure_video(ground_truth: LabeledVideo) -> tuple[str, Scores | None]:
        if not isinstance(ground_truth, LabeledTracks):
            raise InputError(f"{ground_truth.name} is labeled with flow, and has no points.")
        return ground_truth.name, texture.measure_tracks(ground_truth)

    groups: dict[str, list[Scores]] = {}
    for video_name, scores in map_in_threads(measure_video, dataset.videos(), get_cpu_count()):
        group = groups.setdefault(get_subset_name(video_name) if dataset.kind is GIFT else name, [])
        if scores:
            group.append(scores)
    return {group_name: texture.average_measures(group) for group_name, group in groups.items()}


def save_histograms(path: Path, objects: Sequence[Scores]) -> None:
    """Plot the distribution of each voting measure over `objects`, with its class thresholds."""
    measures = {name: [scores[name] for scores in objects] for name in texture.VOTING_MEASURES}
    plot_measures(path, measures, texture.compute_thresholds(objects))
