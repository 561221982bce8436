"""Score a model on the generated validation clips used for model selection, and on a translating texture.

No training config uses these seeds, for scenes or for textures.
"""

import argparse

import jax
import numpy as np

import jaxtrack
from data_pipeline.procedural import Procedural
from data_pipeline.slide import slide, slide_truth
from jaxtrack.evaluation.metrics import compute_tapvid_scores
from jaxtrack.models.registry import apply_settings
from jaxtrack.ops.coordinates import is_in_bounds

SEED = 1000
VALIDATION = Procedural(
    frames=48, size=(384, 512), points=64, speed=(0.3, 1.5), skips=0.0, texture_seed=SEED, photographs=True
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="compact")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--clips", type=int, default=12)
    parser.add_argument(
        "--thresholds", type=float, nargs="*", default=[], help="other visible_thresholds to try"
    )
    args = parser.parse_args()

    tracker = jaxtrack.load(args.model, precision=args.precision)
    trackers = {"default": tracker}
    for threshold in args.thresholds:
        model = apply_settings(tracker.model, visible_threshold=threshold)
        trackers[f"threshold {threshold}"] = jaxtrack.Tracker(model, tracker.params)

    rows: dict[str, list[dict[str, float]]] = {name: [] for name in trackers}
    for index in range(args.clips):
        clip = jax.device_get(VALIDATION.clip(SEED, 0, index))
        queries = np.column_stack([clip.query_frame, clip.xy[clip.query_frame, np.arange(VALIDATION.points)]])
        is_scored = np.arange(VALIDATION.frames)[:, None] > clip.query_frame
        for name, variant in trackers.items():
            tracks = variant.track(clip.frames, queries)
            rows[name].append(
                compute_tapvid_scores(
                    tracks.xy, tracks.visible, clip.xy, clip.visible, is_scored, VALIDATION.size
                )
            )
    for name, scores in rows.items():
        print(name, *(f"{key} {np.mean([row[key] for row in scores]):.1f}" for key in scores[0]))

    queries = jaxtrack.grid_queries(16, 240, 320).txy
    expected_xy = slide_truth(queries, 24)
    errors = np.linalg.norm(tracker.track(slide(24, 240, 320), queries).xy - expected_xy, axis=-1)
    in_view = is_in_bounds(expected_xy, (240, 320))
    for name, mask in (("in", in_view), ("out of", ~in_view)):
        print(f"slide, {name} view: mean {errors[mask].mean():.2f} px, max {errors[mask].max():.2f} px")


if __name__ == "__main__":
    main()
