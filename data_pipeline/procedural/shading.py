"""Shading of ray hits: texture, directional light, shadows and specular highlights."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from data_pipeline.procedural import textures
from data_pipeline.procedural.geometry import ROOM_INDEX, Hit, Vector, dot, intersect_ray
from data_pipeline.procedural.random_sampler import RandomSampler
from data_pipeline.procedural.scene import (
    CREATURE_COUNT,
    FIRST_PROP_INDEX,
    PARTS_PER_CREATURE,
    SOLID_COUNT,
    Scene,
    Times,
)

MAX_OPACITY = 0.7
TEXTURE_LAYERS = ((0.6, 2.6, 0.45, 1.6, 0.3), (0.4, 3.0, 0.04, 0.6, 2.0))
"""Per layer: the range of texel density, the range of contrast, and the contrast's variation over time."""

Color = Float[Array, "3 T H W"]


def compute_albedo(
    sampler: RandomSampler,
    atlas: textures.Atlas,
    scene: Scene,
    times: Times,
    solid_index: Int[Array, "T H W"],
    point: Vector,
    footprint: Float[Array, "T H W"],
) -> Color:
    """Sum two tinted textures, box-projected on each solid. `footprint` is a pixel's width on the surface."""
    material_count = SOLID_COUNT + 1  # The floor has its own material.
    shape = (material_count,)
    x, y, z = jnp.abs(point)
    from_x, from_y = (x > y) & (x > z), (y >= x) & (y > z)
    index = jnp.arange(material_count)
    is_creature = (index >= 1) & (index < FIRST_PROP_INDEX)
    # A creature's parts often share the material of its trunk, or that of the first creature.
    trunk_index = jnp.where(
        sampler.sample_bernoulli(0.25), 1, 1 + (index - 1) // PARTS_PER_CREATURE * PARTS_PER_CREATURE
    )
    shares_material = is_creature & (
        sampler.sample_uniform(shape=shape)
        < sampler.sample_uniform(0.2, 1.2, (CREATURE_COUNT,))[(index - 1) // PARTS_PER_CREATURE]
    )
    source_material = jnp.where(shares_material, trunk_index, index)
    material = jnp.where((solid_index == ROOM_INDEX) & from_y, SOLID_COUNT, solid_index)

    def gather_per_pixel(values: Array, shared: bool = True) -> Array:
        return (values[..., source_material] if shared else values)[..., material]

    x, y, z = point * scene.radii.T[:, solid_index]
    u, v = jnp.where(from_x, z, x), jnp.where(from_y, z, y)
    distance = jnp.append(jnp.linalg.norm(scene.solids.center[:, :, 0], axis=0), 7.0)
    distance = distance.at[ROOM_INDEX].set(scene.radii[ROOM_INDEX, 0] + 5)
    color = gather_per_pixel(
        sampler.sample_uniform(0.15, 0.7, shape) * sampler.sample_log_uniform(0.75, 1.3, (3, material_count))
    )
    for min_density, max_density, min_contrast, max_contrast, contrast_variation in TEXTURE_LAYERS:
        texel_density = gather_per_pixel(
            400 * sampler.sample_log_uniform(min_density, max_density, shape) / distance.clip(2, 80)
        )
        angle = sampler.sample_symmetric(jnp.pi, shape) * sampler.sample_bernoulli(0.6, shape)
        cos, sin = gather_per_pixel(jnp.stack([jnp.cos(angle), jnp.sin(angle)])) * texel_density
        left, top = gather_per_pixel(
            sampler.sample_uniform(0.0, 2.0 * textures.TEXTURE_SIDE, (2, material_count)), shared=False
        )
        texture_index = gather_per_pixel(
            sampler.sample_uniform(0.0, len(atlas) - 0.01, shape).astype(jnp.int32)
        )
        sample = textures.sample_atlas(
            atlas, texture_index, cos * u - sin * v + left, sin * u + cos * v + top, texel_density * footprint
        )
        contrast = sampler.sample_log_uniform(min_contrast, max_contrast, shape)
        contrast *= jnp.where(sampler.sample_bernoulli(0.12, shape), 0.25, 1.0)
        gray = sample.mean(0)
        tint = gather_per_pixel(sampler.sample_uniform(-0.6, 1.3, shape)) * (sample - gray)
        # Some materials vary over time, to imitate creases and reflections.
        variation = contrast_variation * sampler.sample_bernoulli(0.3, shape)
        contrast *= 1 + variation * sampler.sample_smooth_noise(times, 40.0, shape)
        frame_index = jnp.arange(len(times))[:, None, None]
        color += contrast[:, source_material][frame_index, material] * (gray - 0.45 + tint)
    return color.clip(0.02, 1)


def apply_lighting(
    sampler: RandomSampler,
    scene: Scene,
    times: Times,
    hit: Hit,
    camera_point: Vector,
    normal: Vector,
    color: Color,
) -> Color:
    """Apply a moving directional light, the shadows of two creatures, and drifting patches of shade."""
    sun = (
        sampler.sample_symmetric(1.0, (3,))
        + jnp.array([0, -1.2, -0.4])
        + 0.4 * sampler.sample_uniform() * sampler.sample_smooth_noise(times, 150.0, (3,))
    )
    sun /= jnp.linalg.norm(sun, axis=-1, keepdims=True)
    sun = jnp.einsum("tij,tj->it", scene.view, sun)[..., None, None]
    frame_index = jnp.arange(len(times))[:, None, None]

    def add_shadow(index: Array, is_lit: Array) -> Array:
        occluder = scene.solids.select(index, frame_index)
        is_blocked = intersect_ray(occluder, camera_point, sun, jnp.array(False)) < jnp.inf
        return is_lit & ~(is_blocked & (hit.solid != index))

    is_lit = jax.lax.fori_loop(1, 1 + 2 * PARTS_PER_CREATURE, add_shadow, jnp.ones(hit.solid.shape, bool))
    sunlight = (1 - sampler.sample_uniform(-0.5, 1.2).clip(0, 1) * ~is_lit) * jnp.maximum(dot(normal, sun), 0)
    halfway = sun - camera_point / jnp.sqrt(dot(camera_point, camera_point))
    specular_cosine = jnp.maximum(dot(normal, halfway), 0) * jax.lax.rsqrt(dot(halfway, halfway) + 1e-6)
    specular = sampler.sample_uniform(-0.7, 0.7, (SOLID_COUNT,)).clip(0)[hit.solid]
    specular *= specular_cosine ** sampler.sample_log_uniform(8.0, 80.0)

    phases = 6 * sampler.sample_smooth_noise(times, 120.0, (2, 1, 1))
    drift = sum(
        jnp.sin(dot(sampler.sample_symmetric(5.0, (3,)), camera_point) / jnp.sqrt(hit.depth) + phases[:, i])
        for i in (0, 1)
    )
    shade_strength = sampler.sample_uniform(-0.3, 0.35).clip(0)
    shade = 1 + shade_strength * jnp.tanh(sampler.sample_log_uniform(0.5, 4.0) * drift)
    direct_fraction = sampler.sample_uniform(0.15, 0.75)
    return (color * (1.15 - direct_fraction + 1.3 * direct_fraction * sunlight) + specular * sunlight) * shade


def add_translucent_layer(
    sampler: RandomSampler, atlas: textures.Atlas, times: Times, color: Color, probability: float
) -> Color:
    """Blend drifting patches of a texture over the frames: smoke if it is blurred, a reflection if sharp.

    The opacity is at most `MAX_OPACITY`, so points behind the layer stay visible.
    """
    frame_index, y, x = jnp.indices(color.shape[1:], sparse=True)
    offset = sampler.sample_symmetric(3.0, (2,)) * times[:, None]
    offset += 30 * sampler.sample_smooth_noise(times, 70.0, (2,))
    u, v = x + offset[frame_index, 0], y + offset[frame_index, 1]

    wave_numbers = sampler.sample_symmetric(0.03, (3, 2))
    phases = 4 * sampler.sample_smooth_noise(times, 90.0, (3,))
    density = sum(
        jnp.sin(wave_number[0] * u + wave_number[1] * v + phases[frame_index, i])
        for i, wave_number in enumerate(wave_numbers)
    )
    coverage = jax.nn.sigmoid(
        sampler.sample_log_uniform(1.0, 4.0) * (density + sampler.sample_uniform(-1.5, 1.0))
    )
    opacity = sampler.sample_bernoulli(probability) * sampler.sample_uniform(0.2, MAX_OPACITY) * coverage

    texture_index = jnp.full(
        color.shape[1:], sampler.sample_uniform(0.0, len(atlas) - 0.01).astype(jnp.int32)
    )
    footprint = jnp.full(color.shape[1:], sampler.sample_log_uniform(1.0, 40.0))
    u, v = jnp.broadcast_arrays(u, v)
    sample = textures.sample_atlas(atlas, texture_index, u, v, footprint)
    layer = sampler.sample_uniform(0.3, 0.95) + sampler.sample_uniform(0.1, 0.9) * (sample - 0.5)
    return color + opacity * (layer - color)
