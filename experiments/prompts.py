"""Repeat ALTracker's prompt study (section 3.1), with written prompts and CLIP's text encoder.

The paper used diffusion features. Here nothing is trained: a cell's feature is the output of CLIP's second
stage, concatenated with its similarity to the prompt, as in the paper's equation 2. Each point on a clip's
first frame is matched to the nearest feature on its last frame. A match is correct if its error is within a
tenth of the true points' bounding box.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from data_pipeline.sources import DatasetOptions, open_dataset
from jaxtrack.labels import LabeledTracks
from jaxtrack.layers.clip import ClipResNet, normalize_pixels
from jaxtrack.layers.language import ClipConfig
from jaxtrack.ops.coordinates import make_pixel_grid, rescale, to_cells, to_pixels
from jaxtrack.ops.correlation import unit
from jaxtrack.ops.resizing import resize
from jaxtrack.ops.sampling import sample
from jaxtrack.training.config import read_toml
from jaxtrack.visualization.comparisons import TOLERANCE, draw_errors, is_within_tolerance
from jaxtrack.visualization.drawing import assign_point_colors, draw_caption, overlay_heat_map, save_image
from jaxtrack.weights.clip import read_clip
from jaxtrack.weights.clip_tokens import embed_prompts

SIZE, STRIDE, CLIP = (384, 512), 8, ClipConfig()
GRID_SIZE = SIZE[0] // STRIDE, SIZE[1] // STRIDE
TEXT_WEIGHT = 0.3
"""The weight of the standardized text similarity, relative to a visual feature of unit length."""


@jax.jit
def encode_image(params: Any, image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return visual features, and each cell's embedding in CLIP's joint space by pooling that cell alone."""
    resnet = ClipResNet(CLIP.image_width, CLIP.image_blocks)
    maps: Any = resnet.apply({"params": params["clip"]}, normalize_pixels(image[None] * 1.0))
    embedding = maps[-1][0]
    for layer in (params["clip_pool"]["value"], params["clip_pool"]["out"]):
        embedding = embedding @ layer["kernel"] + layer["bias"]
    visual = maps[2][0] - maps[2][0].mean((0, 1))
    return unit(visual), unit(embedding)


def compute_text_similarity(image_features: tuple[jax.Array, jax.Array], text: jax.Array | None) -> jax.Array:
    visual, embedding = image_features
    if text is None:
        return jnp.zeros_like(visual[..., :1])
    scores = embedding @ text[:, None]
    return resize((scores - scores.mean()) / scores.std(), GRID_SIZE, "edges")


def draw_heat_map(image: np.ndarray, values: Any, caption: str) -> np.ndarray:
    values = np.asarray(values).reshape(GRID_SIZE)
    panel = overlay_heat_map(image, (values - values.min()) / (np.ptp(values) + 1e-9))
    draw_caption(panel, caption)
    return panel


def evaluate_prompts(
    clip: LabeledTracks, prompts: dict[str, str], params: Any, encode_prompt: Any
) -> tuple[dict[str, float], np.ndarray]:
    """Return the percentage of correct matches for each pair of prompts, and one row of panels per pair."""
    video, is_visible = clip.video, (clip.visible & clip.labelled)[[0, -1]].all(0)
    images = [cv2.resize(next(video.frames(frame_index)), SIZE[::-1]) for frame_index in (0, len(video) - 1)]
    query_xy, expected_xy = rescale(
        clip.xy[[0, -1]][:, is_visible], (video.height, video.width), SIZE
    ).astype(np.float32)
    encodings = [encode_image(params["image"], image) for image in images]
    pairs = {
        "none": (None, None),
        "different": (prompts["plain"], prompts["other"]),
        "same": (prompts["plain"],) * 2,
        "detailed": (prompts["detailed"],) * 2,
    }
    accuracies, rows = {}, []
    for name, pair in pairs.items():
        maps = [
            compute_text_similarity(encoding, encode_prompt(prompt) if prompt else None)
            for encoding, prompt in zip(encodings, pair, strict=True)
        ]
        source, target = (
            jnp.concatenate([visual, TEXT_WEIGHT * similarity], -1)
            for (visual, _), similarity in zip(encodings, maps, strict=True)
        )
        correlation = -jnp.square(target - sample(source, to_cells(query_xy, STRIDE))[:, None, None]).sum(-1)
        best = np.asarray(correlation).reshape(len(query_xy), -1).argmax(1)
        predicted_xy = np.asarray(to_pixels(make_pixel_grid(GRID_SIZE).reshape(-1, 2)[best], STRIDE))
        is_correct = is_within_tolerance(predicted_xy, expected_xy, TOLERANCE, SIZE[0] / 8)
        accuracies[name], match_panel = 100 * is_correct.mean(), images[1].copy()
        draw_errors(match_panel, predicted_xy, expected_xy, is_correct, assign_point_colors(query_xy))
        draw_caption(match_panel, f"{name}: {is_correct.sum()} of {len(is_correct)} correct")
        row = [draw_heat_map(images[side], maps[side], pair[side] or "no prompt") for side in (0, 1)]
        row.append(draw_heat_map(images[1], jnp.exp(4 * correlation[0]), "the first point's correlation"))
        rows.append([*row, match_panel])
    return accuracies, np.concatenate([np.concatenate(row, 1) for row in rows])


def print_accuracies(name: str, accuracies: dict[str, Any]) -> None:
    print(f"{name:20}", *(f"{key} {value:5.1f}" for key, value in accuracies.items()), sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="labeled clips, as for jaxtrack eval")
    parser.add_argument("--prompts", type=Path, default=Path(__file__).with_suffix(".toml"))
    parser.add_argument("--out", type=Path, required=True, help="a directory for the images")
    args = parser.parse_args()
    prompts = read_toml(args.prompts)
    params = jax.device_put(read_clip())
    encode = jax.jit(CLIP.build_text_encoder().apply)
    unique_prompts = sorted({prompt for entry in prompts.values() for prompt in entry.values()})
    token_embeddings = dict(
        zip(unique_prompts, embed_prompts([f"a photo of {prompt}" for prompt in unique_prompts]), strict=True)
    )

    @functools.cache
    def encode_prompt(prompt: str) -> jax.Array:
        embeddings: Any = encode({"params": params["text"]}, token_embeddings[prompt][None])
        return unit(embeddings[0, -1])

    results = []
    for clip in open_dataset(args.data, DatasetOptions()).videos():
        if (
            isinstance(clip, LabeledTracks)
            and (name := clip.name.removeprefix("davis_").replace("-", "_")) in prompts
        ):
            accuracies, sheet = evaluate_prompts(clip, prompts[name], params, encode_prompt)
            save_image(args.out / f"{name}.jpg", sheet)
            results.append(accuracies)
            print_accuracies(name, accuracies)
    if not results:
        raise SystemExit(f"No clip of {args.data} has prompts in {args.prompts}.")
    print_accuracies("mean", {key: np.mean([entry[key] for entry in results]) for key in results[0]})


if __name__ == "__main__":
    main()
