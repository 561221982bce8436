"""The benchmark's target objects, and the measurement of their texture from several views."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_pipeline.gift.cameras import create_look_at_trajectory
from data_pipeline.gift.furniture import AssetGenerator
from data_pipeline.gift.mesh_files import MeshFile
from data_pipeline.gift.meshes import Asset, normalize_asset
from data_pipeline.gift.renderer import FAR_PLANE, MujocoRenderer
from data_pipeline.gift.scenes import Light, Scene, create_static_object
from data_pipeline.gift.workers import map_in_processes
from jaxtrack.analysis import texture
from jaxtrack.progress import Progress

VIEW_COUNT, VIEW_SIDE, SAMPLES_PER_VIEW = 4, 256, 48
TARGETS_PER_SCENE = 8
LIGHTS = [
    Light((0.3, 0.2, -1), (0.45,) * 3),
    Light((-1, 0.5, -0.2), (0.3,) * 3),
    Light((0.6, -1, -0.2), (0.2,) * 3),
]


class GeneratedTarget(NamedTuple):
    seed: int
    target_index: int

    @property
    def name(self) -> str:
        return str(self.target_index)

    def load(self) -> Asset:
        assets = AssetGenerator("benchmark", self.seed)
        return assets.sample_furniture(assets.create_rng("target", self.target_index))


Target = GeneratedTarget | MeshFile


def measure_targets(targets: Sequence[Target]) -> list[texture.Scores]:
    """Return each target's texture scores, averaged over `VIEW_COUNT` views."""
    groups = [
        (targets[start : start + TARGETS_PER_SCENE],) for start in range(0, len(targets), TARGETS_PER_SCENE)
    ]
    with Progress("Measuring objects", len(targets)) as progress:
        return list(progress.iterate(itertools.chain.from_iterable(map_in_processes(_measure_group, groups))))


def _measure_group(targets: Sequence[Target]) -> list[texture.Scores]:
    """Measure `targets` in one scene, spaced so that the far plane clips the others from each view."""
    objects = [
        create_static_object(normalize_asset(target.load(), 1.0, on_ground=False), 2 * FAR_PLANE * index)
        for index, target in enumerate(targets)
    ]
    view_count = VIEW_COUNT * len(objects)
    trajectory = create_look_at_trajectory(
        (VIEW_SIDE, VIEW_SIDE),
        focus=np.repeat([scene_object.positions[0] for scene_object in objects], VIEW_COUNT, 0),
        azimuth=0.5 + 2 * np.pi * np.arange(view_count) / VIEW_COUNT,
        elevation=np.full(view_count, 0.5),
        distance=np.full(view_count, 1.6),
    )
    scores = []
    with MujocoRenderer(Scene(objects, LIGHTS, trajectory)) as renderer:
        for first_view in range(0, view_count, VIEW_COUNT):
            view_scores = []
            for view_index in range(first_view, first_view + VIEW_COUNT):
                image = renderer.render_frame(view_index)
                _, mask = renderer.render_depth_and_mask(view_index)
                if mask.any():
                    view_scores.append(texture.measure_region(image, mask > 0, SAMPLES_PER_VIEW))
            scores.append(texture.average_measures(view_scores))
    return scores
