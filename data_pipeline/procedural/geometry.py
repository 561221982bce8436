"""Ray casting and projection of solids in camera coordinates.

The camera looks along z, with x to the right and y down. Every solid is the cube [-1, 1]³ intersected with a
quadric, which gives boxes, cylinders, ellipsoids and intermediate shapes, and then masked by a periodic
stencil. An affine transform positions it. It deforms by a ripple: a periodic displacement in the image plane
that is small enough to invert.

Vectors have their three components on the first axis, so that the pixel axes vectorize.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

NEAR_PLANE = 0.2
"""The minimum depth of a rendered surface."""
ROOM_INDEX = 0
"""The solid that encloses all others, and is rendered from inside."""

Vector = Float[Array, "3 ..."]
Position = Float[Array, "2 ..."]
"""Normalized image coordinates: a ray's (x / z, y / z)."""


class Solids(NamedTuple):
    """Every array ends in the axes [solids, frames], or in the index shape that `select` was given."""

    center: Vector
    axes: Float[Array, "3 3 ..."]
    inverse_axes: Float[Array, "3 3 ..."]
    roundness: Vector
    """The quadric's interior is roundness · point² ≤ 1."""
    stencil: Float[Array, "4 3 ..."]
    """Four waves over the solid's local x and y, each with two wave numbers and a phase."""
    stencil_threshold: Float[Array, "..."]
    """The solid is removed where the sum of the stencil's waves exceeds this value."""
    ripple: Float[Array, "2 5 ..."]
    """Two waves over the image, each with two wave numbers, a phase, and amplitudes in x and y."""

    def select(self, solid_index: Int[Array, "..."] | int, frame_index: Int[Array, "..."]) -> "Solids":
        return jax.tree.map(lambda array: array[..., solid_index, frame_index], self)


class Hit(NamedTuple):
    solid: Int[Array, "*rays"]
    depth: Float[Array, "*rays"]


def approximate_sine(phase: Float[Array, "*any"]) -> Float[Array, "*any"]:
    """Approximate a sine of period 1 with two parabolas, which is much cheaper. The maximum slope is 8."""
    x = 2 * (phase - jnp.round(phase))
    return 4 * x * (1 - jnp.abs(x))


def transform_vector(matrix: Float[Array, "3 3 ..."], vector: Vector) -> Vector:
    return jnp.stack([dot(row, vector) for row in matrix])


def dot(a: Vector, b: Vector) -> Float[Array, "..."]:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def compute_ripple(solids: Solids, position: Position) -> Position:
    """Return the displacement that undoes the deformation of `solids` at `position`."""
    first, second = (
        approximate_sine(wave[0] * position[0] + wave[1] * position[1] + wave[2]) * wave[3:]
        for wave in solids.ripple
    )
    return first + second


def compute_ray(solids: Solids, position: Position) -> Vector:
    """Return the direction of the ray that hits the undeformed `solids` for the image `position`."""
    x, y = position + compute_ripple(solids, position)
    return jnp.stack([x, y, jnp.ones_like(x)])


def project_point(solids: Solids, point: Vector) -> tuple[Position, Float[Array, "..."]]:
    """Return the image position and depth of `point`, in local coordinates. Inverts `compute_ray`."""
    x, y, depth = transform_vector(solids.axes, point) + solids.center
    target = jnp.stack([x, y]) / jnp.maximum(depth, NEAR_PLANE)
    return jax.lax.fori_loop(
        0, 20, lambda _, position: target - compute_ripple(solids, position), target
    ), depth


def intersect_ray(
    solids: Solids, origin: Vector, direction: Vector, from_inside: Bool[Array, "..."]
) -> Float[Array, "..."]:
    """Return the ray parameter at which the ray enters the solid (exits, if `from_inside`), or infinity."""
    # Components are kept in lists, since stacking them makes XLA pass over the pixels many times.
    local_origin = [dot(row, origin - solids.center) for row in solids.inverse_axes]
    local_direction = [dot(row, direction) for row in solids.inverse_axes]

    def evaluate_quadric(p: list[Array], q: list[Array]) -> Array:
        x, y, z = (solids.roundness[axis] * p[axis] * q[axis] for axis in range(3))
        return x + y + z

    def get_point(distance: Array) -> list[Array]:
        return [local_origin[axis] + distance * local_direction[axis] for axis in range(3)]

    # Solving around the ray's closest approach keeps small, distant solids accurate in float32.
    a = jnp.maximum(evaluate_quadric(local_direction, local_direction), 1e-12)
    closest = -evaluate_quadric(local_origin, local_direction) / a
    half_chord = jnp.sqrt(jnp.maximum(1 - evaluate_quadric(get_point(closest), get_point(closest)), 0) / a)
    near, far = closest - half_chord, closest + half_chord
    for start, component in zip(local_origin, local_direction, strict=True):
        reciprocal = 1 / jnp.where(jnp.abs(component) < 1e-9, 1e-9, component)
        near = jnp.maximum(near, -start * reciprocal - jnp.abs(reciprocal))
        far = jnp.minimum(far, -start * reciprocal + jnp.abs(reciprocal))

    x, y, _ = get_point(near)
    waves = sum(approximate_sine(wave[0] * x + wave[1] * y + wave[2]) for wave in solids.stencil)
    is_unmasked = waves + 3 * (x * x + y * y) ** 2 < solids.stencil_threshold
    return jnp.where(from_inside, far, jnp.where((near < far) & (near > 0) & is_unmasked, near, jnp.inf))


def trace_rays(solids: Solids, frame_index: Int[Array, "..."], position: Position) -> Hit:
    """Return the nearest solid at each `position`. `frame_index` broadcasts against the positions."""

    def update_nearest(index: Array, nearest: Hit) -> Hit:
        solid = solids.select(index, frame_index)
        depth = intersect_ray(
            solid, jnp.zeros_like(solid.center), compute_ray(solid, position), index == ROOM_INDEX
        )
        is_nearer = (depth < nearest.depth) & (depth > NEAR_PLANE)
        return Hit(jnp.where(is_nearer, index, nearest.solid), jnp.where(is_nearer, depth, nearest.depth))

    shape = jnp.broadcast_shapes(frame_index.shape, position.shape[1:])
    no_hit = Hit(jnp.full(shape, ROOM_INDEX), jnp.full(shape, 1e4))
    return jax.lax.fori_loop(0, len(solids.stencil_threshold), update_nearest, no_hit)


def compute_surface(
    solids: Solids, position: Position, depth: Float[Array, "..."]
) -> tuple[Vector, Vector, Vector]:
    """Return each hit's point in camera coordinates, the point in local coordinates, and the normal."""
    camera_point = depth * compute_ray(solids, position)
    point = transform_vector(solids.inverse_axes, camera_point - solids.center)
    extent = jnp.maximum(jnp.maximum(jnp.abs(point[0]), jnp.abs(point[1])), jnp.abs(point[2]))
    is_on_quadric = dot(solids.roundness * point, point) > extent**2
    outward = jnp.where(is_on_quadric, solids.roundness * point, point * (jnp.abs(point) == extent))
    normal = transform_vector(solids.inverse_axes.swapaxes(0, 1), outward)
    normal *= -jnp.sign(dot(normal, camera_point)) * jax.lax.rsqrt(dot(normal, normal) + 1e-20)
    return camera_point, point, normal
