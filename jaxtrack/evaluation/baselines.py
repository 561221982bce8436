"""Baseline trackers: OpenCV's two-frame optical flow methods, chained from frame to frame."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float32, Int, UInt8
from scipy.ndimage import map_coordinates

from jaxtrack.errors import InputError
from jaxtrack.evaluation.queries import QueryArray
from jaxtrack.io.flow import FlowFrame
from jaxtrack.io.video import Frame, Video
from jaxtrack.ops.coordinates import is_in_bounds
from jaxtrack.plugins import Registry
from jaxtrack.types import Predictions

GrayImage = UInt8[np.ndarray, "H W"]
Positions = Float32[np.ndarray, "N 2"]
StepResult = tuple[Positions, Bool[np.ndarray, " N"]]
BaselineStep = Callable[[GrayImage, GrayImage, Positions], StepResult]
"""Maps two consecutive frames, and positions in the first, to positions and visibility in the second."""


def step_lucas_kanade(previous: GrayImage, current: GrayImage, xy: Positions) -> StepResult:
    """Use OpenCV's defaults, a 21 × 21 window on four levels. A lost point is stationary and hidden."""
    compute_flow: Any = cv2.calcOpticalFlowPyrLK
    next_xy, status, _ = compute_flow(previous, current, xy, None)
    is_found = status.ravel() > 0
    return np.where(is_found[:, None], next_xy.reshape(-1, 2), xy), is_found


def step_dis(previous: GrayImage, current: GrayImage, xy: Positions) -> StepResult:
    """Use DIS flow with the medium preset. A point outside the frame takes the flow of the nearest edge."""
    estimator: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = estimator.calc(previous, current, None)
    x, y = xy.T
    offsets = [map_coordinates(flow[..., axis], [y, x], order=1, mode="nearest") for axis in range(2)]
    return xy + np.stack(offsets, -1), np.ones(len(xy), bool)


BASELINES: Registry[BaselineStep] = Registry("baseline", {"lucas-kanade": step_lucas_kanade, "dis": step_dis})


@dataclass(frozen=True)
class BaselinePredictor:
    """Applies `step` to each pair of consecutive frames."""

    step: BaselineStep

    def predict_tracks(self, name: str, video: Video, queries: QueryArray, backward: bool) -> Predictions:
        query_frame = queries[:, 0].astype(int)
        xy = np.tile(queries[:, 1:], (len(video), 1, 1))
        visible = np.arange(len(video))[:, None] == query_frame
        self._fill_tracks(video.frames(0, _convert_to_gray), query_frame, xy, visible)
        if backward:
            last_frame = len(video) - 1
            frames = video.reversed_frames(last_frame, _convert_to_gray)
            self._fill_tracks(frames, last_frame - query_frame, xy[::-1], visible[::-1])
        visible &= is_in_bounds(xy, (video.height, video.width))
        return Predictions(xy, visible, visible.astype(np.float32))

    def predict_flow(self, name: str, video: Video) -> FlowFrame:
        raise InputError("A baseline tracks only query points, so it can't be scored by a flow protocol.")

    def _fill_tracks(
        self,
        frames: Iterator[GrayImage],
        query_frame: Int[np.ndarray, " N"],
        xy: Float32[np.ndarray, "T N 2"],
        visible: Bool[np.ndarray, "T N"],
    ) -> None:
        """Write the frames after each point's `query_frame` into `xy` and `visible`."""
        previous = next(frames)
        for index, current in enumerate(frames, 1):
            if (active := query_frame < index).any():
                start_xy = xy[index - 1, active]
                xy[index, active], visible[index, active] = self.step(previous, current, start_xy)
            previous = current


def _convert_to_gray(frame: Frame) -> GrayImage:
    return cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
