"""Draw dots, trails, crosses and captions on an RGB image in place, and save images."""

import math
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, Int, UInt8

from jaxtrack.files import save_bytes
from jaxtrack.io.video import Frame

SUBPIXEL_BITS = 4
OUTLINE_OPACITY = 0.55
PIXELS_PER_BATCH = 1 << 18


def assign_point_colors(xy: Float32[np.ndarray, "N 2"]) -> UInt8[np.ndarray, "N 3"]:
    """Return an RGB color for each point, with hues evenly spaced from the top point to the bottom one."""
    if not len(xy):
        return np.empty((0, 3), np.uint8)
    rank = np.argsort(np.argsort(xy[:, 1] + 0.25 * xy[:, 0], kind="stable"))
    hsv = np.stack(np.broadcast_arrays(300 * (rank + 0.5) / len(xy), 0.8, 255), axis=-1).astype(np.float32)
    return cv2.cvtColor(hsv[None], cv2.COLOR_HSV2RGB)[0].round().astype(np.uint8)


def compute_dot_radius(height: int, width: int, point_count: int) -> float:
    """Return a radius in proportion to the image, reduced if a grid of `point_count` dots would overlap."""
    side = math.sqrt(height * width)
    return max(1.5, min(max(3.0, side / 130), 0.2 * side / math.sqrt(max(point_count, 1))))


def draw_trails(
    image: Frame,
    history: Float32[np.ndarray, "S N 2"],
    lengths: Int[np.ndarray, " N"],
    colors: UInt8[np.ndarray, "N 3"],
    radius: float,
) -> None:
    """Draw a polyline through the last `lengths[n]` positions of each point n. `radius` is its dot's."""
    # Skip the trails that their dots would cover.
    is_drawn = (lengths > 1) & (np.abs(history - history[-1]).max(axis=0).max(axis=1) > radius / 2)
    paths = np.rint(history[:, is_drawn].swapaxes(0, 1) * (1 << SUBPIXEL_BITS)).astype(np.int32, order="C")
    thickness = max(1, int(radius / 2.5))
    for path, length, color in zip(paths, lengths[is_drawn].tolist(), colors[is_drawn].tolist(), strict=True):
        cv2.polylines(image, [path[-length:]], False, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)


def draw_dots(
    image: Frame,
    xy: Float32[np.ndarray, "N 2"],
    filled: Bool[np.ndarray, " N"],
    colors: UInt8[np.ndarray, "N 3"],
    radius: float,
) -> None:
    """Draw discs, or rings where `filled` is False, with a dark outline for contrast.

    Each pixel's coverage is computed from its distance to the center, because OpenCV's small circles are
    asymmetric and jitter under subpixel motion.
    """
    height, width = image.shape[:2]
    ring_width, outline_width = max(0.8, radius / 3), max(0.5, radius / 5)
    margin = math.ceil(radius + outline_width)
    offsets = np.arange(-margin, margin + 1, dtype=np.float32)
    pixels = image.reshape(-1, 3)
    batch_size = max(1, PIXELS_PER_BATCH // len(offsets) ** 2)
    for start in range(0, len(xy), batch_size):
        center = xy[start : start + batch_size, :, None]
        coordinates = np.rint(center) + offsets
        squared_offsets = np.where(
            (coordinates >= 0) & (coordinates < [[width], [height]]), (coordinates - center) ** 2, np.inf
        )
        squared_distances = squared_offsets[:, 0, None, :] + squared_offsets[:, 1, :, None]
        point, row, column = np.nonzero(squared_distances < (radius + outline_width + 0.5) ** 2)
        distance = np.sqrt(squared_distances[point, row, column])

        disc = (radius + 0.5 - distance).clip(0, 1)
        hole = np.where(filled[start + point], 0, (radius - ring_width + 0.5 - distance).clip(0, 1))
        outline_alpha = ((radius + outline_width + 0.5 - distance).clip(0, 1) - disc) * OUTLINE_OPACITY
        color_alpha = disc - hole

        indices = coordinates.astype(np.intp)
        pixel_indices = indices[point, 1, row] * width + indices[point, 0, column]
        background = pixels.take(pixel_indices, axis=0) * (1 - color_alpha - outline_alpha)[:, None]
        pixels[pixel_indices] = background + colors.take(start + point, axis=0) * color_alpha[:, None] + 0.5


def draw_crosses(
    image: Frame, xy: Float32[np.ndarray, "N 2"], colors: UInt8[np.ndarray, "N 3"], radius: float
) -> None:
    """Draw a diagonal cross with a black outline at each position."""
    for center, color in zip(np.rint(xy).astype(int).tolist(), colors.tolist(), strict=True):
        for stroke_color, thickness in (((0, 0, 0), 3), (color, 1)):
            cv2.drawMarker(
                image,
                center,
                stroke_color,
                cv2.MARKER_TILTED_CROSS,
                round(2 * radius),
                thickness,
                cv2.LINE_AA,
            )


def overlay_heat_map(image: Frame, values: Float[np.ndarray, "h w"]) -> Frame:
    """Return `image` blended with `values`, which are resized to it and colored from blue (0) to red (1)."""
    levels = cv2.resize((255 * values.clip(0, 1)).round().astype(np.uint8), image.shape[1::-1])
    colors = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)
    return cv2.addWeighted(image, 0.35, colors, 0.65, 0)


def draw_caption(image: Frame, text: str) -> None:
    """Draw `text` in white on black, in the top left corner."""
    (width, height), baseline = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.5, 1)
    image[: height + baseline + 6, : width + 8] = 0
    cv2.putText(image, text, (4, height + 3), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA)


def encode_image(image: Frame, suffix: str) -> bytes:
    """Return the bytes of an image file in the format of `suffix`, such as `.png`."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def save_image(path: Path, image: Frame) -> None:
    """Write `image` atomically, in the format of the suffix of `path`."""
    save_bytes(path, encode_image(image, path.suffix))
