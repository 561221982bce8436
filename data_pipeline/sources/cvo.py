"""CVO, from LMDB databases of pickles."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import map_coordinates

from data_pipeline.sources.options import DatasetOptions
from data_pipeline.sources.pickles import load_pickle
from jaxtrack.config import require
from jaxtrack.extras import import_extra
from jaxtrack.io.video import open_video
from jaxtrack.labels import LabeledFlow
from jaxtrack.ops.coordinates import make_pixel_grid

SHORT_CLIP_FRAME_COUNT = 7
"""The length of a clip, except in the extended set."""
TEST_CLIP_COUNT = 536
# fmt: off
EXCLUDED_TEST_CLIPS = {
    70, 77, 93, 96, 140, 143, 162, 172, 174, 179, 187, 215, 236,
    284, 285, 293, 330, 358, 368, 402, 415, 458, 483, 495, 534,
}
# fmt: on
"""The short test clips that DOT's evaluation excludes."""


def find_parts(path: Path, options: DatasetOptions) -> list[Path]:
    return [path] if path.suffix == ".lmdb" or (path / "data.mdb").is_file() else []


def read_part(path: Path, options: DatasetOptions) -> Iterator[LabeledFlow]:
    lmdb = import_extra("lmdb", "data")
    with (
        lmdb.open(str(path), subdir=path.is_dir(), readonly=True, lock=False) as database,
        database.begin() as entries,
    ):

        def read_value(key: str) -> Any:
            if (data := entries.get(key.encode())) is None:
                raise KeyError(key)
            require(data[:1] != b"\0", f"{path} is in PyArrow's old format: use DOT's copy, 16lemoing/cvo.")
            return load_pickle(io.BytesIO(data))

        clip_count = len(read_value("__samples__"))
        for index in range(clip_count):
            stacked = read_value(f"{index:05}_{'imgs_blur' if options.blurred else 'imgs'}").astype(np.uint8)
            frames = np.moveaxis(stacked.reshape(*stacked.shape[:2], -1, 3), 2, 0)
            is_short = len(frames) <= SHORT_CLIP_FRAME_COUNT
            if is_short and clip_count == TEST_CLIP_COUNT and index in EXCLUDED_TEST_CLIPS:
                continue
            names = ["fflows", "bflows"]
            if options.training and is_short:
                names += ["delta_fflows", "delta_bflows"]
            stacks = [read_value(f"{index:05}_{name}") for name in names]
            rng = np.random.default_rng([options.seed, index, options.blurred])
            for name, frame_indices, flows in _select_pairs(len(frames), stacks, rng):
                offset, scale = (32768, 128) if is_short else (0, 1)
                flow, opposite = ((stored.astype(np.float32) - offset) / scale for stored in flows)
                visible = compute_consistency_mask(flow, opposite, 0.01 if is_short else 0.1)
                yield LabeledFlow(f"{index:05}{name}", open_video(frames[frame_indices]), flow, visible)


def _select_pairs(
    frame_count: int, stacks: list[np.ndarray], rng: np.random.Generator
) -> Iterator[tuple[str, list[int], list[np.ndarray]]]:
    """Yield a name suffix, frame indices, and the stored flows from the first frame to the last and back.

    For evaluation, this is the whole clip reversed. For training, it is SPOT's twelve pairs: frame 0 to and
    from each frame from 2 on, and one pair of neighbors in each direction.
    """
    if len(stacks) == 2:
        yield "", list(range(frame_count))[::-1], [stack[..., -2:] for stack in stacks[::-1]]
        return
    for direction, neighbor_start in zip(
        (1, -1), rng.integers(frame_count - 1, size=2).tolist(), strict=True
    ):
        spans = [(0, end, stacks[:2], end - 2) for end in range(2, frame_count)]
        spans.append((neighbor_start, neighbor_start + 1, stacks[2:], neighbor_start))
        for *frame_indices, flow_stacks, flow_index in spans:
            flows = [stack[..., 2 * flow_index : 2 * flow_index + 2] for stack in flow_stacks]
            yield "_{}_{}".format(*frame_indices[::direction]), frame_indices[::direction], flows[::direction]


def compute_consistency_mask(
    flow: Float[np.ndarray, "H W 2"], opposite: Float[np.ndarray, "H W 2"], tolerance: float
) -> Bool[np.ndarray, "H W"]:
    """Apply CVO's visibility test: `opposite` must return a pixel to near its starting position."""
    x, y = np.moveaxis(make_pixel_grid((len(flow), flow.shape[1])) + flow, -1, 0)
    warped_opposite = np.stack(
        [map_coordinates(opposite[..., axis], [y, x], order=1, mode="grid-constant") for axis in (0, 1)], -1
    )
    error, flow_length, opposite_length = (
        np.linalg.norm(vectors, axis=-1) for vectors in (flow + warped_opposite, flow, opposite)
    )
    return error < tolerance * (flow_length + opposite_length) + 0.5
