"""Measure the default model's drift and accuracy over thousands of frames."""

import argparse
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import jax
import numpy as np
from matplotlib.figure import Figure

import jaxtrack
from data_pipeline.sources import DatasetOptions, open_dataset
from data_pipeline.texture_generation import generate_texture
from jaxtrack.evaluation import metrics, queries
from jaxtrack.inference.scan import scan
from jaxtrack.inference.transform import FrameTransform
from jaxtrack.models import Slots

SIZE = (256, 320)


def track_stream(frames: Iterable[np.ndarray], txy: np.ndarray) -> np.ndarray:
    stream = jaxtrack.load(size=SIZE).stream(txy)
    return np.concatenate([stream.push(frame).xy for frame in frames])


def report_static_drift(frame_count: int) -> None:
    rng, txy = np.random.default_rng(0), jaxtrack.grid_queries(8, *SIZE).txy
    image = generate_texture(rng, 0)[: SIZE[0], : SIZE[1]].astype(np.float32)
    noisy_frames = (
        (image + 5 * rng.standard_normal(image.shape, np.float32)).clip(0, 255).astype(np.uint8)
        for _ in range(frame_count)
    )
    displacement = track_stream(noisy_frames, txy) - txy[:, 1:]
    drift = np.linalg.norm(displacement[-100:].mean(0), axis=-1)
    errors = np.linalg.norm(displacement[-100:], axis=-1)
    print(f"still: drift {drift.mean():.2f} px, at most {drift.max():.2f}; mean error {errors.mean():.2f}")


def track_generated_clip(seed: int, frame_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Track a texture under smooth camera motion and changing light, behind moving discs.

    Returns the predicted positions, the true positions and the true visibility.
    """
    rng, times = np.random.default_rng([7, seed]), np.arange(frame_count)
    background = cv2.resize(generate_texture(rng, 0), (640, 640))
    occluder_texture = generate_texture(rng, 2)[: SIZE[0], : SIZE[1]]
    waves = np.sin(times[:, None] * 2 * np.pi / rng.uniform(60, 330, 13) + rng.uniform(0, 7, 13))
    transforms = np.stack(
        [cv2.getRotationMatrix2D((320, 320), 20 * wave[0], 1.25 ** wave[1]) for wave in waves]
    )
    transforms[:, :, 2] += 45 * waves[:, 2:4] + np.array(SIZE[::-1]) / 2 - 320
    disc_centers = (np.array(SIZE[::-1]) * (0.5 + 0.6 * waves[:, 4:10].reshape(-1, 3, 2))).round()
    xy = np.einsum("tij,nj->tni", transforms, np.column_stack([rng.uniform(220, 420, (64, 2)), np.ones(64)]))
    visible = (np.linalg.norm(xy[:, :, None] - disc_centers[:, None], axis=-1) > 40).all(-1)
    visible &= ((xy > 0) & (xy < np.subtract(SIZE[::-1], 1))).all(-1)
    xy, visible, (y, x) = xy[:, visible[0]], visible[:, visible[0]], np.indices(SIZE, np.float32)

    def render_frames() -> Iterator[np.ndarray]:
        for transform, centers, (gain, slope, tint) in zip(
            transforms, disc_centers, waves[:, 10:], strict=True
        ):
            image = cv2.warpAffine(background, transform, SIZE[::-1])
            for cx, cy in centers.astype(int).tolist():
                is_covered = np.hypot(x - cx, y - cy) <= 40
                image[is_covered] = np.roll(occluder_texture, (cy, cx), (0, 1))[is_covered]
            brightness = 0.85 + 0.3 * gain + 0.4 * slope * (x / SIZE[1] - 0.5)
            light = brightness[..., None] * (1 + 0.1 * tint, 1, 1)
            noise = 2 * rng.standard_normal(x.shape)[..., None]
            yield (image * light + noise).clip(0, 255).astype(np.uint8)

    return track_stream(render_frames(), np.insert(xy[0], 0, 0, axis=1)), xy, visible


def track_looped_clip(clip: Any, frame_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Like `track_generated_clip`, for `clip` played forward and backward repeatedly.

    The result equals a stream's, but each distinct frame is encoded only once.
    """
    tracker, (labels, query_frame) = jaxtrack.load(), queries.select_first_queries(clip)
    model, frame_size = tracker.model, (clip.video.height, clip.video.width)
    transform, length = FrameTransform(frame_size, model.size_for(frame_size)), len(clip.video)
    encode, link, step = _compile_model(model)
    features = [encode(tracker.params, frame[None]) for frame in clip.video.frames(0, transform.resize)]
    order = length - 1 - np.abs(np.arange(frame_count) % (2 * length - 2) - (length - 1))
    query_xy = np.resize(transform.to_model(queries.build_query_array(labels, query_frame)[:, 1:]), (32, 2))
    point_count, predicted_xy = min(len(query_frame), 32), []
    state = model.start(tracker.params, features[0], 32)
    start_frames = np.resize(query_frame, 32).astype(np.int32)
    for step_index, index in enumerate(order.tolist()):
        linked = link(features[index], features[order[max(step_index - 1, 0)]])
        state, estimates = step(
            tracker.params, state, linked, Slots(query_xy, start_frames - step_index, start_frames >= 0)
        )
        predicted_xy.append(np.asarray(estimates.xy)[0, 0, :point_count])
    visible = (labels.visible & labels.labelled)[order] & (np.arange(frame_count)[:, None] > query_frame)
    return (
        np.stack(predicted_xy),
        transform.to_model(labels.xy[order, :point_count].astype(np.float32)),
        visible[:, :point_count],
    )


@functools.cache
def _compile_model(model: Any) -> tuple[Any, Any, Any]:
    return jax.jit(model.encode), jax.jit(model.link), jax.jit(functools.partial(scan, model))


def score_deciles(
    xy: np.ndarray, expected_xy: np.ndarray, visible: np.ndarray, size: tuple[int, int]
) -> list[float]:
    parts = zip(*(np.array_split(array, 10) for array in (xy, expected_xy, visible)), strict=True)
    return [
        metrics.compute_tapvid_scores(predicted, mask, expected, mask, mask, size)["delta_avg"]
        for predicted, expected, mask in parts
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", help="labeled datasets, whose clips are looped")
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--generated", type=int, default=3, help="the number of generated clips")
    parser.add_argument("--still", type=int, default=5000, help="the frame count of the static scene")
    parser.add_argument("--plot", type=Path, default=Path("long_video.png"))
    args, curves = parser.parse_args(), {}
    if args.still:
        report_static_drift(args.still)
    if args.generated:
        curves["generated"] = [
            score_deciles(*track_generated_clip(seed, args.frames), SIZE) for seed in range(args.generated)
        ]
    for dataset_path in args.clips:
        clips = list(open_dataset(dataset_path, DatasetOptions()).videos())
        get_model_size = jaxtrack.load().model.size_for
        curves[Path(dataset_path).name] = [
            score_deciles(
                *track_looped_clip(clip, args.frames), get_model_size((clip.video.height, clip.video.width))
            )
            for clip in clips
        ]
    figure = Figure((6, 3), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "frame", "ylabel": "δ", "ylim": (0, 100)})
    for name, curve in curves.items():
        print(f"{name}, δ by decile:", np.mean(curve, 0).round(1), flush=True)
        print("  last minus first, by clip:", *(round(deciles[-1] - deciles[0], 1) for deciles in curve))
        axes.plot((np.arange(10) + 0.5) * args.frames / 10, np.mean(curve, 0), "o-", label=name)
    axes.legend()
    figure.savefig(args.plot)


if __name__ == "__main__":
    main()
