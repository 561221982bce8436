"""A random animated scene: articulated creatures, static props and flying objects inside a room.

The unit of length is about half a creature's height, and the unit of time is one frame at normal speed. The
ground is at y = `GROUND_Y`, and the camera follows the first creature.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from data_pipeline.procedural.geometry import ROOM_INDEX, Solids
from data_pipeline.procedural.random_sampler import RandomSampler

CREATURE_COUNT, LIMB_COUNT, PROP_COUNT, FLYING_OBJECT_COUNT = 3, 5, 16, 6
PARTS_PER_CREATURE = 1 + 2 * LIMB_COUNT
FIRST_PROP_INDEX = 1 + CREATURE_COUNT * PARTS_PER_CREATURE
SOLID_COUNT = FIRST_PROP_INDEX + PROP_COUNT + FLYING_OBJECT_COUNT
GROUND_Y = 1.0
ABSENT_OFFSET = 500
"""Array shapes are static, so an absent solid is moved this far along y, out of the room."""

Times = Float[Array, " T"]


class Bodies(NamedTuple):
    """K solids in world coordinates."""

    center: Float[Array, "T K 3"]
    rotation: Float[Array, "T K 3 3"]
    radii: Float[Array, "K 3"]
    is_flat: Float[Array, " K"]
    """1 for a stenciled sheet, 0 for a full solid."""


class Scene(NamedTuple):
    solids: Solids
    radii: Float[Array, "K 3"]
    focal: Float[Array, "2 T"]
    """The horizontal and vertical focal length, in units of the image height."""
    view: Float[Array, "T 3 3"]
    """The rotation from world to camera coordinates."""


def sample_scene(
    sampler: RandomSampler, times: Times, distance_range: tuple[float, float], dolly: float, slender: float
) -> Scene:
    """Sample a scene at `times`. `Procedural` describes `distance_range`, `dolly` and `slender`."""
    distance = sampler.sample_log_uniform(*distance_range)
    creatures = _sample_creatures(sampler, times, slender)
    eye, view, focal = _sample_camera(sampler, times, creatures.center[:, 0], distance, dolly)
    groups = (
        _sample_room(sampler, times),
        creatures,
        _sample_props(sampler, times, distance),
        _sample_flying_objects(sampler, times, distance),
    )
    center = jnp.concatenate([group.center for group in groups], 1)
    rotation = jnp.concatenate([group.rotation for group in groups], 1)
    radii = jnp.concatenate([group.radii for group in groups])
    is_flat = jnp.concatenate([group.is_flat for group in groups])

    solid_index = jnp.arange(SOLID_COUNT)
    is_room = solid_index == ROOM_INDEX
    is_prop = (solid_index >= FIRST_PROP_INDEX) & (solid_index < FIRST_PROP_INDEX + PROP_COUNT)
    max_deformability = jnp.where(is_room, 0.0, jnp.where(is_prop, 0.2, 1.0))
    deformability = sampler.sample_bernoulli(0.7, (SOLID_COUNT,)) * max_deformability
    stretch = sampler.sample_smooth_noise(times, 40.0, (SOLID_COUNT, 3))
    stretched_radii = radii * jnp.exp(0.2 * deformability[:, None] * stretch)
    center, rotation = jnp.einsum("tij,tkj->tki", view, center - eye[:, None]), view[:, None] @ rotation

    sphere, cylinder = jnp.ones(3), jnp.array([1.0, 0.0, 1.0])
    shape_selector = sampler.sample_uniform(shape=(SOLID_COUNT, 1)) + 0.3 * is_prop[:, None]
    roundness = jnp.where(shape_selector < 0.55, sphere, jnp.where(shape_selector < 0.8, cylinder, 0.0))
    roundness *= (
        sampler.sample_uniform(0.45, 1.4, (SOLID_COUNT, 1)).clip(max=1) * (1 - is_flat - is_room)[:, None]
    )
    stencil_frequency = sampler.sample_log_uniform(0.4, 4.0, (SOLID_COUNT, 1, 1))
    wave_numbers = sampler.sample_symmetric(stencil_frequency, (SOLID_COUNT, 4, 2))
    stencil = jnp.concatenate([wave_numbers, sampler.sample_uniform(shape=(SOLID_COUNT, 4, 1))], -1)
    stencil_threshold = jnp.where(is_flat > 0, sampler.sample_uniform(-0.7, 3.0, (SOLID_COUNT,)), 99.0)

    dynamic_fields = center, rotation * stretched_radii[:, :, None], rotation.mT / stretched_radii[..., None]
    static_fields = (
        jnp.broadcast_to(array, (len(times), *array.shape))
        for array in (roundness, stencil, stencil_threshold)
    )
    fields = *dynamic_fields, *static_fields, _sample_ripples(sampler, times, center, radii, deformability)
    return Scene(Solids(*(jnp.moveaxis(field, (1, 0), (-2, -1)) for field in fields)), radii, focal, view)


def euler_to_matrix(angles: Float[Array, "*any 3"]) -> Float[Array, "*any 3 3"]:
    """Roll about z, then pitch about x, then yaw about y. `angles` are in the order x, y, z."""
    (sx, sy, sz), (cx, cy, cz) = (jnp.moveaxis(function(angles), -1, 0) for function in (jnp.sin, jnp.cos))
    rows = [
        [cy * cz + sy * sx * sz, sy * sx * cz - cy * sz, sy * cx],
        [cx * sz, cx * cz, -sx],
        [cy * sx * sz - sy * cz, sy * sz + cy * sx * cz, cy * cx],
    ]
    return jnp.stack([jnp.stack(row, -1) for row in rows], -2)


def _create_static_bodies(
    times: Times, center: Array, rotation: Array, radii: Array, is_flat: Array
) -> Bodies:
    center, rotation = (jnp.broadcast_to(array, (len(times), *array.shape)) for array in (center, rotation))
    return Bodies(center, rotation, radii, is_flat)


def _sample_room(sampler: RandomSampler, times: Times) -> Bodies:
    radius = sampler.sample_log_uniform(18.0, 60.0)
    # In 15% of scenes the floor is out of view, and objects float in front of a distant wall.
    center = jnp.array([[0.0, 1.0, 0.0]]) * jnp.where(sampler.sample_bernoulli(0.85), GROUND_Y - radius, 0.0)
    rotation = euler_to_matrix(sampler.sample_symmetric(jnp.array([0, jnp.pi, 0]), (1, 3)))
    return _create_static_bodies(times, center, rotation, jnp.full((1, 3), radius), jnp.zeros(1))


def _sample_creatures(sampler: RandomSampler, times: Times, slender_fraction: float) -> Bodies:
    """Sample creatures with a trunk and two-segment limbs. Some are rigid, like vehicles."""
    t, column_shape, limb_shape = times[:, None, None], (CREATURE_COUNT, 1), (CREATURE_COUNT, LIMB_COUNT)
    is_secondary = (jnp.arange(CREATURE_COUNT) > 0)[:, None]
    speed = sampler.sample_log_uniform(0.01, 0.25, column_shape) * sampler.sample_bernoulli(0.9, column_shape)
    velocity = sampler.sample_symmetric(speed * jnp.array([1.0, 0.0, 0.7]), (CREATURE_COUNT, 3))
    velocity = jnp.where(sampler.sample_bernoulli(0.4, column_shape), velocity[0] + 0.2 * velocity, velocity)
    mean_position = is_secondary * sampler.sample_symmetric(jnp.array([3.0, 0.3, 2.5]), (CREATURE_COUNT, 3))
    drift = (
        jnp.array([0.6, 0.25, 0.6])
        * sampler.sample_uniform(shape=column_shape)
        * sampler.sample_smooth_noise(times, 60.0, (CREATURE_COUNT, 3))
    )
    center = mean_position + 7 * jnp.tanh(velocity * t / 7) + drift

    articulation = sampler.sample_uniform(0.1, 1.0, column_shape)
    articulation *= sampler.sample_bernoulli(0.8, column_shape)
    angular_velocity = (
        sampler.sample_symmetric(jnp.array([0.008, 0.06, 0.015]), (CREATURE_COUNT, 3))
        * sampler.sample_uniform(shape=column_shape) ** 2
    )
    heading = sampler.sample_symmetric(jnp.array([0.4, jnp.pi, 0.4]), (CREATURE_COUNT, 3))
    wobble = sampler.sample_smooth_noise(times, 45.0, (CREATURE_COUNT, 3))
    rotation = euler_to_matrix(heading + angular_velocity * t + 0.35 * articulation * wobble)
    size = sampler.sample_log_uniform(0.7, 1.4, column_shape)
    trunk = size * sampler.sample_log_uniform(0.25, 0.9, (CREATURE_COUNT, 3))
    # A fraction of 0 draws no random numbers, so it leaves the rest of a seed's scene unchanged.
    is_slender = sampler.sample_bernoulli(slender_fraction, column_shape) if slender_fraction else False
    width_scale, length_scale = jnp.where(is_slender, 0.5, 1.0), jnp.where(is_slender, 1.25, 1.0)
    trunk *= width_scale ** jnp.array([1.0, 0.3, 1.0])

    attachment = sampler.sample_symmetric(1.0, (*limb_shape, 3))
    attachment /= jnp.linalg.norm(attachment, axis=-1, keepdims=True) + 1e-6
    joint = center[:, :, None] + jnp.einsum("tcij,clj->tcli", rotation, 0.85 * attachment * trunk[:, None])
    x, y, z = jnp.moveaxis(attachment, -1, 0)
    outward = jnp.stack([jnp.arccos(y), jnp.arctan2(x, z), 0 * x], -1)
    period = sampler.sample_log_uniform(16.0, 70.0, (CREATURE_COUNT, 1, 1))
    centers, rotations, radii = [center[:, :, None]], [rotation[:, :, None]], [trunk[:, None]]
    for rest_angles in (outward, jnp.zeros(3)):
        swing_amplitude = articulation[..., None] * jnp.array([1.0, 0.4, 0.8])
        swing = swing_amplitude * sampler.sample_smooth_noise(times, period, (*limb_shape, 3))
        angles = rest_angles + sampler.sample_symmetric(0.7, (*limb_shape, 3)) + swing
        rotations.append(rotations[-1] @ euler_to_matrix(angles))
        length = length_scale * size * sampler.sample_uniform(0.18, 0.45, limb_shape)
        limb_radius = width_scale * size * sampler.sample_log_uniform(0.05, 0.28, limb_shape)
        half_segment = 0.8 * length[..., None] * rotations[-1][..., 1]
        centers.append(joint + half_segment)
        aspect_ratio = sampler.sample_log_uniform(0.7, 1.4, limb_shape)
        radii.append(jnp.stack([limb_radius, length, limb_radius * aspect_ratio], -1))
        joint += 2 * half_segment

    return Bodies(
        jnp.concatenate(centers, 2).reshape(len(times), -1, 3),
        jnp.concatenate(rotations, 2).reshape(len(times), -1, 3, 3),
        jnp.concatenate(radii, 1).reshape(-1, 3),
        jnp.zeros(CREATURE_COUNT * PARTS_PER_CREATURE),
    )


def _sample_props(sampler: RandomSampler, times: Times, distance: Array) -> Bodies:
    """Sample poles, bushes and blocks: four in front of the creatures, the rest behind, scaled by depth."""
    is_foreground = jnp.arange(PROP_COUNT) < 4
    z = jnp.where(
        is_foreground,
        -distance * sampler.sample_uniform(0.1, 0.65, (PROP_COUNT,)),
        sampler.sample_log_uniform(1.0, 16.0, (PROP_COUNT,)),
    )
    depth = z + distance
    radii = depth[:, None] * sampler.sample_log_uniform(0.035, 0.25, (PROP_COUNT, 3))
    radii *= jnp.where(sampler.sample_bernoulli(0.25, (PROP_COUNT, 1)), jnp.array([0.15, 3.0, 0.15]), 1.0)
    is_flat = sampler.sample_bernoulli(0.4, (PROP_COUNT,))
    radii = jnp.where(is_flat[:, None], radii * jnp.array([1.6, 1.6, 0.001]), radii)
    is_absent = sampler.sample_uniform(shape=(PROP_COUNT,)) > jnp.where(
        is_foreground, sampler.sample_uniform(-0.2, 1.0), sampler.sample_uniform(0.3, 1.3)
    )
    x = sampler.sample_symmetric(0.7 * depth + 1, (PROP_COUNT,))
    center = jnp.stack([x, GROUND_Y - 0.9 * radii[:, 1] + ABSENT_OFFSET * is_absent, z], -1)
    rotation = euler_to_matrix(sampler.sample_symmetric(jnp.array([0.12, 0.9, 0.12]), (PROP_COUNT, 3)))
    return _create_static_bodies(times, center, rotation, radii, is_flat.astype(float))


def _sample_flying_objects(sampler: RandomSampler, times: Times, distance: Array) -> Bodies:
    """Sample rotating sheets and solids that oscillate across the view."""
    column_shape, vector_shape = (FLYING_OBJECT_COUNT, 1), (FLYING_OBJECT_COUNT, 3)
    is_absent = sampler.sample_uniform(shape=column_shape) > sampler.sample_uniform(-0.5, 1.0)
    mean_position = sampler.sample_symmetric(distance * jnp.array([0.4, 0.25, 0.4]), vector_shape)
    mean_position += ABSENT_OFFSET * is_absent * jnp.array([0, 1, 0])
    amplitude = distance * jnp.array([0.5, 0.25, 0.2])
    period = sampler.sample_log_uniform(50.0, 300.0, column_shape)
    displacement = amplitude * sampler.sample_smooth_noise(times, period, vector_shape)
    angular_velocity = sampler.sample_symmetric(jnp.array([0.02, 0.02, 0.06]), vector_shape)
    angular_velocity *= sampler.sample_uniform(shape=column_shape)
    angles = sampler.sample_symmetric(jnp.array([0.6, 0.6, jnp.pi]), vector_shape)
    rotation = euler_to_matrix(angles + angular_velocity * times[:, None, None])
    is_flat = sampler.sample_bernoulli(0.6, (FLYING_OBJECT_COUNT,))
    radii = distance * sampler.sample_log_uniform(0.03, 0.13, (FLYING_OBJECT_COUNT, 3))
    radii = jnp.where(is_flat[:, None], radii * jnp.array([1.7, 1.7, 0.001]), radii)
    return Bodies(mean_position + displacement, rotation, radii, is_flat.astype(float))


def _sample_camera(
    sampler: RandomSampler, times: Times, subject: Float[Array, "T 3"], distance: Array, dolly: float
) -> tuple[Float[Array, "T 3"], Float[Array, "T 3 3"], Float[Array, "2 T"]]:
    """Return `(position, view, focal)` of a static camera, or one that follows `subject`.

    A moving camera pans or translates with `subject`, orbits, zooms, rolls and shakes.
    """
    is_moving = sampler.sample_bernoulli(0.85)
    amplitudes = is_moving * sampler.sample_uniform(shape=(4,)) ** 2

    azimuth = sampler.sample_symmetric(0.4) + 0.8 * amplitudes[0] * sampler.sample_smooth_noise(times, 160.0)
    elevation = (
        sampler.sample_uniform(-0.05, 0.2)
        + 0.6 * sampler.sample_uniform() ** 3
        + 0.15 * amplitudes[0] * sampler.sample_smooth_noise(times, 120.0)
    )
    camera_distance = distance * jnp.exp(dolly * amplitudes[1] * sampler.sample_smooth_noise(times, 130.0))
    tracking_offset = is_moving * sampler.sample_bernoulli(0.5) * subject * jnp.array([1.0, 0.0, 1.0])
    direction = jnp.stack([jnp.sin(azimuth), -elevation, -jnp.cos(azimuth)], -1)
    eye = tracking_offset + camera_distance[:, None] * direction
    eye = eye.at[:, 1].min(GROUND_Y - 0.4)

    x, y, z = (is_moving * sampler.sample_uniform(0.5, 1.5).clip(max=1) * subject - eye).T
    angles = jnp.stack([jnp.arctan2(-y, jnp.hypot(x, z)), jnp.arctan2(x, z), jnp.zeros_like(x)], -1)
    angles += sampler.sample_symmetric(jnp.array([0.1, 0.15, 0.1]), (3,))
    angles += sampler.sample_bernoulli(0.12) * sampler.sample_symmetric(jnp.pi) * jnp.array([0, 0, 1])
    angles += amplitudes[2] * jnp.array([0.2, 0.45, 0.3]) * sampler.sample_smooth_noise(times, 80.0, (3,))
    angles += 0.012 * amplitudes[3] * sampler.sample_smooth_noise(times, 7.0, (3,))
    roll_velocity = is_moving * sampler.sample_bernoulli(0.1) * sampler.sample_symmetric(0.05)
    angles += roll_velocity * times[:, None] * jnp.array([0, 0, 1])

    zoom = sampler.sample_log_uniform(1.1, 2.2) * jnp.exp(
        is_moving * sampler.sample_bernoulli(0.3) * 0.5 * sampler.sample_smooth_noise(times, 120.0)
    )
    return eye, euler_to_matrix(angles).mT, jnp.stack([zoom * sampler.sample_log_uniform(0.7, 1.25), zoom])


def _sample_ripples(
    sampler: RandomSampler,
    times: Times,
    center: Float[Array, "T K 3"],
    radii: Float[Array, "K 3"],
    deformability: Float[Array, " K"],
) -> Float[Array, "T K 2 5"]:
    """Sample `Solids.ripple`: waves that move with each solid and scale with its size in the image.

    Their slopes sum to at most 0.6, so the fixed-point iteration in `project_point` converges.
    """
    is_room = jnp.arange(SOLID_COUNT) == ROOM_INDEX
    depth = jnp.maximum(center[..., 2], 1.0)
    image_center = jnp.where(is_room[:, None], 0.0, center[..., :2] / depth[..., None])
    extent = jnp.where(is_room, 0.3, radii.max(-1) / depth)
    strength = jnp.where(is_room, 0.4 * sampler.sample_bernoulli(0.15), deformability)
    strength *= sampler.sample_uniform(0.2, 1.0, (SOLID_COUNT,))

    angles = sampler.sample_symmetric(jnp.pi, (2, SOLID_COUNT, 2, 1))
    frequency = sampler.sample_log_uniform(0.3, 1.0, (SOLID_COUNT, 2, 1))
    wave_direction, shift_direction = jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], -1)
    wave_numbers = wave_direction * frequency / extent[..., None, None]
    phase = sampler.sample_uniform(shape=(SOLID_COUNT, 2))
    phase += sampler.sample_symmetric(0.04, (SOLID_COUNT, 2)) * times[:, None, None]
    phase -= (wave_numbers * image_center[:, :, None]).sum(-1)
    amplitude = shift_direction * (0.3 / 8 * strength * extent)[..., None, None] / frequency
    return jnp.concatenate([wave_numbers, phase[..., None], amplitude], -1)
