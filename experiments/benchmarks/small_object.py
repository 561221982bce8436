"""Measure the error on a 20 px object in a 4K video, by default and with a crop or a larger model size."""

import time
from typing import Any

import cv2
import numpy as np

import jaxtrack
from data_pipeline.slide import generate_noise_image

FRAME_COUNT, OBJECT_SIDE, FRAME_SIZE = 20, 20, (2160, 3840)
SIZES_AND_CROPS: dict[str, tuple[Any, Any]] = {
    "default": (None, None),
    "--size 720x1280": ((720, 1280), None),
    "--size 1088x1920": ((1088, 1920), None),
    "--crop 1400,700,1024,768": (None, (1400, 700, 1024, 768)),
    "--crop 1700,900,512,384": (None, (1700, 900, 512, 384)),
}


def main() -> None:
    background = cv2.resize(generate_noise_image(540, 960), FRAME_SIZE[::-1], interpolation=cv2.INTER_CUBIC)
    times = np.arange(FRAME_COUNT)
    corners = np.stack([1800 + 12 * times, 1050 + 60 * np.sin(times / 5)], -1).astype(int)
    clip, expected_xy = np.stack([background] * FRAME_COUNT), corners + (OBJECT_SIDE - 1) / 2
    for frame, (x, y) in zip(clip, corners, strict=True):
        frame[y : y + OBJECT_SIDE, x : x + OBJECT_SIDE] = generate_noise_image(
            OBJECT_SIDE, OBJECT_SIDE, seed=1
        ) * (1, 0.6, 0.3)
    for name, (size, crop) in SIZES_AND_CROPS.items():
        tracker = jaxtrack.load(size=size)
        tracker.track(clip[:2], [[0, *expected_xy[0]]], crop=crop)
        start_time = time.perf_counter()
        errors = np.linalg.norm(
            tracker.track(clip, [[0, *expected_xy[0]]], crop=crop).xy[:, 0] - expected_xy, axis=-1
        )
        milliseconds = 1000 * (time.perf_counter() - start_time) / FRAME_COUNT
        print(f"{name}: mean error {errors[1:].mean():.2f} px, {milliseconds:.0f} ms per frame", flush=True)


if __name__ == "__main__":
    main()
