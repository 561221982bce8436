"""Labeled clips of random scenes, rendered on JAX's default device, which is the one that trains."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from data_pipeline.procedural import camera, geometry, shading, textures
from data_pipeline.procedural.random_sampler import RandomSampler
from data_pipeline.procedural.scene import FIRST_PROP_INDEX, SOLID_COUNT, Scene, sample_scene
from data_pipeline.validation import check_positive_interval
from jaxtrack.backend import get_backend
from jaxtrack.config import check_range, require
from jaxtrack.ops.coordinates import Size, is_in_bounds
from jaxtrack.training.batch import Clip

SCENE_RANDOM_COUNT = 8192
CANDIDATES_PER_POINT = 8
"""The number of surface points sampled for each one that is kept."""
VELOCITY_TIME_STEP = 0.05
"""The finite-difference step, in frames, of the velocities for motion blur."""


@dataclass(frozen=True, kw_only=True)
class Procedural:
    """The `procedural` data source. A clip depends only on these fields and `(seed, step, index)`."""

    frames: int = 24
    size: Size = (256, 320)
    points: int = 128
    speed: tuple[float, float] = (0.4, 2.0)
    """The range of a clip's speed, where 1 is typical of real video."""
    skips: float = 0.02
    """The probability of a jump in time between two frames, which trains re-detection."""
    late_queries: float = 0.25
    """The fraction of points queried on a random frame of the first half instead of frame 0."""
    textures: int = 32
    texture_seed: int = 0
    photographs: bool = False
    """Whether to use scikit-image's sample photographs among the textures."""
    texture_directory: str = ""
    """A directory of JPEG or PNG images to crop textures from."""
    distance: tuple[float, float] = (2.8, 9.0)
    """The range of the camera's distance from its subject, a creature that is about 2 units tall."""
    dolly: float = 0.6
    """The largest change in the logarithm of the camera's distance from its subject."""
    slender: float = 0.0
    """The fraction of creatures with a narrow trunk and long, thin limbs."""
    creature_weight: float = 1.0
    """The sampling weight of a point on a creature, relative to other points."""
    translucent: float = 0.0
    """The fraction of clips with a translucent layer over the scene, such as smoke or a reflection."""
    upscaled: float = 0.0
    """The fraction of clips that are compressed at half the size and enlarged, as a small video is."""

    def __post_init__(self) -> None:
        for name in ("frames", "points", "creature_weight"):
            check_range(f"data.{name}", getattr(self, name), above=0)
        check_range("data.textures", self.textures, 1, 4096)
        for name in ("speed", "distance"):
            check_positive_interval(f"data.{name}", getattr(self, name))
        for name, maximum in (("dolly", 2), ("slender", 1), ("translucent", 1), ("upscaled", 1)):
            check_range(f"data.{name}", getattr(self, name), 0, maximum)
        multiple = 2 * camera.DCT_BLOCK_SIDE if self.upscaled else camera.DCT_BLOCK_SIDE
        require(
            all(side > 0 and side % multiple == 0 for side in self.size),
            f"data.size must be positive multiples of {multiple}, got {list(self.size)}.",
        )

    def clip(self, seed: int = 0, step: int = 0, index: int = 0) -> Clip:
        """Return the clip at `index` in the global batch of training step `step`."""
        return jax.tree.map(lambda array: array[0], self.generate_batch(seed, step, [index]))

    def generate_clips(self, seed: int, step: int, indices: Iterable[int]) -> Iterator[Clip]:
        return (self.clip(seed, step, index) for index in indices)

    def generate_batch(self, seed: int, step: int, indices: Sequence[int]) -> Clip:
        atlas = textures.build_atlas(
            self.textures, self.texture_seed, self.photographs, self.texture_directory
        )
        random_count = SCENE_RANDOM_COUNT + 2 * self.frames + 5 * CANDIDATES_PER_POINT * self.points
        random_values = np.stack(
            [np.random.default_rng([seed, step, i]).random(random_count, np.float32) for i in indices]
        )
        if not get_backend().cpu_workarounds:
            return _generate_batch(self, atlas, random_values)
        # Rendering clips separately makes each bitwise independent of the batch size.
        clips = [_generate_batch(self, atlas, values[None]) for values in random_values]
        return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *clips)

    def batches(self, seed: int, first_step: int, indices: Sequence[int]) -> Iterator[Clip]:
        """Yield the clips at `indices` of the global batch, for each step from `first_step` on."""
        return (self.generate_batch(seed, step, indices) for step in itertools.count(first_step))


@functools.partial(jax.jit, static_argnums=0)
def _generate_batch(
    source: Procedural, atlas: textures.Atlas, random_values: Float[Array, "B values"]
) -> Clip:
    with jax.default_matmul_precision("highest"):
        return jax.vmap(lambda values: _generate_clip(source, atlas, RandomSampler(values)))(random_values)


def _generate_clip(source: Procedural, atlas: textures.Atlas, sampler: RandomSampler) -> Clip:
    frame_count = source.frames
    speed = sampler.sample_log_uniform(*source.speed) * jnp.where(sampler.sample_bernoulli(0.5), 1, -1)
    times = jnp.cumsum(
        jnp.where(
            sampler.sample_bernoulli(source.skips, (frame_count,)),
            sampler.sample_log_uniform(3.0, 20.0, (frame_count,)),
            1.0,
        )
    )
    times = speed * (times - times.mean())
    # The scene's frames T to 2T - 1 repeat the first T slightly later, to give velocities.
    scene_times = jnp.concatenate([times, times + VELOCITY_TIME_STEP * speed])
    scene = sample_scene(sampler, scene_times, source.distance, source.dolly, source.slender)
    xy, visible, labeled, query_frame = _sample_tracks(source, sampler, scene)
    return Clip(_render_frames(source, atlas, sampler, scene, times), xy, visible, labeled, query_frame)


def _render_frames(
    source: Procedural, atlas: textures.Atlas, sampler: RandomSampler, scene: Scene, times: Float[Array, " T"]
) -> UInt8[Array, "T H W 3"]:
    size = source.size
    frame_index, y, x = jnp.indices((len(times), *size), sparse=True)
    position = _pixels_to_position(scene, size, frame_index, x, y)
    hit = geometry.trace_rays(scene.solids, frame_index, position)
    camera_point, point, normal = geometry.compute_surface(
        scene.solids.select(hit.solid, frame_index), position, hit.depth
    )

    incidence_cosine = jnp.abs(geometry.dot(normal, camera_point)) / hit.depth
    footprint = hit.depth / (
        size[0] * scene.focal[1, frame_index] * jnp.maximum(incidence_cosine, 0.02) ** 0.6
    )
    color = shading.compute_albedo(sampler, atlas, scene, times, hit.solid, point, footprint)
    current_scene = scene._replace(view=scene.view[: len(times)])
    color = shading.apply_lighting(sampler, current_scene, times, hit, camera_point, normal, color)
    if source.translucent:
        color = shading.add_translucent_layer(sampler, atlas, times, color, source.translucent)

    later_solids = scene.solids.select(hit.solid, frame_index + len(times))
    later_point = geometry.transform_vector(later_solids.axes, point) + later_solids.center
    later_xy = _position_to_pixels(scene, size, frame_index + len(times), later_point[:2] / later_point[2])
    motion = (
        later_xy - _position_to_pixels(scene, size, frame_index, camera_point[:2] / camera_point[2])
    ) / VELOCITY_TIME_STEP
    color = camera.apply_blur(sampler, times, color, motion, hit.depth)

    key = jax.random.key(sampler.sample_uniform(0.0, 2.0**24).astype(jnp.uint32))
    bits = jax.random.bits(key, hit.depth.shape)
    # Each channel sums two 5-bit integers: triangular noise with about zero mean and unit variance.
    noise = (
        jnp.stack([(bits >> shift & 31) + (bits >> shift + 5 & 31) for shift in (0, 10, 20)]) / 13 - 31 / 13
    )
    color = camera.apply_exposure(sampler, times, color, noise)
    frames = camera.compress_frames(sampler, color)
    if source.upscaled:
        frames = jnp.where(
            sampler.sample_bernoulli(source.upscaled), camera.compress_at_half_size(sampler, color), frames
        )
    return frames


def _sample_tracks(
    source: Procedural, sampler: RandomSampler, scene: Scene
) -> tuple[Float[Array, "T N 2"], Bool[Array, "T N"], Bool[Array, "T N"], Int[Array, " N"]]:
    """Sample surface points, favoring small solids and frontal surfaces, and project them into all frames.

    Returns `(xy, visible, labeled, query_frame)`.
    """
    (height, width), candidate_shape = source.size, (CANDIDATES_PER_POINT * source.points,)
    is_late = sampler.sample_bernoulli(source.late_queries, candidate_shape)
    frame_index = (is_late * sampler.sample_uniform(0.0, source.frames / 2, candidate_shape)).astype(
        jnp.int32
    )
    x = sampler.sample_uniform(0.0, width - 1.0, candidate_shape)
    y = sampler.sample_uniform(0.0, height - 1.0, candidate_shape)
    position = _pixels_to_position(scene, source.size, frame_index, x, y)
    hit = geometry.trace_rays(scene.solids, frame_index, position)
    camera_point, point, normal = geometry.compute_surface(
        scene.solids.select(hit.solid, frame_index), position, hit.depth
    )
    incidence_cosine = jnp.abs(geometry.dot(normal, camera_point)) / hit.depth
    area = (hit.solid == jnp.arange(SOLID_COUNT)[:, None]).sum(1)[hit.solid]
    weight = (
        jnp.minimum(incidence_cosine + 0.3 * (hit.solid == geometry.ROOM_INDEX), 0.6) ** 2
        / (area + 0.01 * candidate_shape[0]) ** 0.75
    )
    weight *= jnp.where(
        (hit.solid > geometry.ROOM_INDEX) & (hit.solid < FIRST_PROP_INDEX), source.creature_weight, 1
    )
    _, selected = jax.lax.top_k(
        weight / -jnp.log(sampler.sample_uniform(1e-7, 1.0, candidate_shape)), source.points
    )

    all_frames, solid = jnp.arange(source.frames)[:, None], hit.solid[None, selected]
    position, depth = geometry.project_point(scene.solids.select(solid, all_frames), point[:, None, selected])
    xy = jnp.moveaxis(_position_to_pixels(scene, source.size, all_frames, position), 0, -1)
    track_hit = geometry.trace_rays(scene.solids, all_frames, position)
    is_unoccluded = (track_hit.solid == solid) & (jnp.abs(track_hit.depth - depth) < 2e-3 * depth)
    visible = (is_unoccluded & is_in_bounds(xy, source.size)) | (all_frames == frame_index[selected])
    labeled = (depth > geometry.NEAR_PLANE) & is_in_bounds(xy, source.size, margin=float(max(source.size)))
    return xy, visible, labeled, frame_index[selected]


def _pixels_to_position(
    scene: Scene, size: Size, frame_index: Int[Array, "..."], x: Array, y: Array
) -> geometry.Position:
    from_center = jnp.stack(jnp.broadcast_arrays(x - (size[1] - 1) / 2, y - (size[0] - 1) / 2))
    return from_center / (size[0] * scene.focal[:, frame_index])


def _position_to_pixels(
    scene: Scene, size: Size, frame_index: Int[Array, "..."], position: geometry.Position
) -> Array:
    x, y = position * size[0] * scene.focal[:, frame_index]
    return jnp.stack([x + (size[1] - 1) / 2, y + (size[0] - 1) / 2])
