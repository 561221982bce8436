"""Draw three frames of one clip from each subset of a generated GIFT benchmark, with its labeled points."""

import argparse
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from data_pipeline.gift.subset_names import SUBSETS
from data_pipeline.sources import DatasetOptions, open_dataset
from jaxtrack.visualization.drawing import assign_point_colors, draw_caption, draw_dots, save_image

PANEL_SIDE = 200


def draw_row(clip: Any) -> np.ndarray:
    panels, xy = [], clip.xy.astype(np.float32)
    for frame_index in np.linspace(0, len(xy) - 1, 3).astype(int).tolist():
        frame = next(clip.video.frames(frame_index))
        draw_dots(
            frame, xy[frame_index], clip.visible[frame_index], assign_point_colors(xy[0]), len(frame) / 70
        )
        panels.append(cv2.resize(frame, (PANEL_SIDE, PANEL_SIDE), interpolation=cv2.INTER_AREA))
    draw_caption(panels[0], clip.name)
    return np.concatenate(panels, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    clips_by_subset = [sorted((args.benchmark / subset).iterdir()) for subset in SUBSETS]
    rows = [
        draw_row(next(open_dataset(directories[index % len(directories)], DatasetOptions()).videos()))
        for index, directories in enumerate(clips_by_subset)
    ]
    save_image(args.out, np.hstack([np.vstack(rows[:3]), np.vstack(rows[3:])]))


if __name__ == "__main__":
    main()
