"""Rendering and ray casting of a scene with MuJoCo, without physics."""

import functools
import math
from typing import Any

import numpy as np
from jaxtyping import Float, Float32, Int, UInt8
from scipy.spatial.transform import Rotation

from data_pipeline.gift.cameras import FIELD_OF_VIEW, CameraTrajectory
from data_pipeline.gift.scenes import Scene, SceneObject
from data_pipeline.gift.workers import load_mujoco
from jaxtrack.io.video import Frame

NEAR_PLANE, FAR_PLANE = 0.05, 30.0
AMBIENT_INTENSITY = 0.35


class MujocoRenderer:
    """Use as a context manager, which frees the OpenGL resources on exit."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self._mujoco = scene, load_mujoco()
        self._model = _compile_model(self._mujoco, scene)
        self._data = self._mujoco.MjData(self._model)
        bodies: list[SceneObject | CameraTrajectory] = [*scene.objects, scene.trajectory]
        self._positions = np.stack(np.broadcast_arrays(*(body.positions for body in bodies)), 1)
        self._rotations = np.stack(np.broadcast_arrays(*(body.rotations for body in bodies)), 1)

    def __enter__(self) -> "MujocoRenderer":
        return self

    def __exit__(self, *error: object) -> None:
        if "_render_state" in vars(self):
            _, context, _ = self._render_state
            context.free()

    def get_poses(
        self, object_indices: Int[np.ndarray, " N"]
    ) -> tuple[Float[np.ndarray, "T N 3"], Float[np.ndarray, "T N 3 3"]]:
        """Return the positions and rotations of `object_indices` on all frames."""
        return self._positions[:, object_indices], self._rotations[:, object_indices]

    def cast_rays(
        self, frame_index: int, rays: Float[np.ndarray, "N 3"]
    ) -> tuple[Int[np.ndarray, " N"], Float[np.ndarray, " N"]]:
        """Return the first object that each ray from the camera hits, and the distance in ray lengths.

        A ray that hits nothing gives -1 and infinity.
        """
        self._set_frame(frame_index)
        origin, geom_ids = self.scene.trajectory.positions[frame_index], np.zeros((len(rays), 1), np.int32)
        cast_ray = functools.partial(self._mujoco.mj_ray, self._model, self._data, origin)
        distances = np.array(
            [cast_ray(ray, None, True, -1, geom_id) for ray, geom_id in zip(rays, geom_ids, strict=True)]
        )
        is_miss = geom_ids[:, 0] < 0
        object_indices = self._model.geom_bodyid[geom_ids[:, 0]] - 1
        return np.where(is_miss, -1, object_indices), np.where(is_miss, np.inf, distances)

    def render_frame(self, frame_index: int) -> Frame:
        return np.ascontiguousarray(self._render(frame_index, None)[::-1])

    def render_depth_and_mask(
        self, frame_index: int
    ) -> tuple[Float32[np.ndarray, "H W"], UInt8[np.ndarray, "H W"]]:
        """Return the depth at each pixel's center, and its object's index plus 1 (0 for no object)."""
        depth_buffer = np.empty(self.scene.trajectory.size, np.float32)
        pixels = self._render(frame_index, depth_buffer)[::-1]
        geom_ids = pixels[..., 0] + (pixels[..., 1].astype(np.uint16) << 8)
        mask = np.append(0, self._model.geom_bodyid).astype(np.uint8)[geom_ids]
        depth = NEAR_PLANE * FAR_PLANE / (NEAR_PLANE + depth_buffer[::-1] * (FAR_PLANE - NEAR_PLANE))
        return depth, mask

    def _set_frame(self, frame_index: int) -> None:
        self._data.mocap_pos[:] = self._positions[frame_index]
        rotations = Rotation.from_matrix(self._rotations[frame_index])
        self._data.mocap_quat[:] = rotations.as_quat(scalar_first=True)
        self._mujoco.mj_forward(self._model, self._data)

    @functools.cached_property
    def _render_state(self) -> tuple[Any, Any, Any]:
        """MuJoCo's scene, context and camera. They are lazy, since rejected scenes are never rendered."""
        mujoco, camera = self._mujoco, self._mujoco.MjvCamera()
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_50)
        context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        return mujoco.MjvScene(self._model, self._model.ngeom + 1), context, camera

    def _render(self, frame_index: int, depth_buffer: np.ndarray | None) -> Frame:
        """Render bottom row first. If `depth_buffer` is given, fill it, and encode geom ids as colors."""
        mujoco = self._mujoco
        visual_scene, context, camera = self._render_state
        height, width = self.scene.trajectory.size
        self._set_frame(frame_index)
        all_categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, self._data, mujoco.MjvOption(), None, camera, all_categories, visual_scene
        )
        flags, is_segmentation = mujoco.mjtRndFlag, depth_buffer is not None
        visual_scene.flags[flags.mjRND_SEGMENT] = visual_scene.flags[flags.mjRND_IDCOLOR] = is_segmentation
        visual_scene.flags[flags.mjRND_SHADOW] = not is_segmentation
        viewport, pixels = mujoco.MjrRect(0, 0, width, height), np.empty((height, width, 3), np.uint8)
        mujoco.mjr_render(viewport, visual_scene, context)
        mujoco.mjr_readPixels(pixels, depth_buffer, viewport, context)
        return pixels


def _compile_model(mujoco: Any, scene: Scene) -> Any:
    spec = mujoco.MjSpec()
    visual, world = spec.visual, spec.worldbody
    visual.global_.offheight, visual.global_.offwidth = scene.trajectory.size
    visual.quality.offsamples, visual.quality.shadowsize = 4, min(3 * max(scene.trajectory.size), 4096)
    spec.stat.extent, visual.map.znear, visual.map.zfar, visual.map.shadowscale = 1, NEAR_PLANE, FAR_PLANE, 1
    visual.headlight.ambient = np.full(3, AMBIENT_INTENSITY)
    visual.headlight.diffuse = visual.headlight.specular = np.zeros(3)
    for light in scene.lights:
        mujoco_light = world.add_light(
            dir=light.direction, diffuse=light.color, castshadow=light.position is not None
        )
        if light.position is None:
            mujoco_light.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
        else:
            mujoco_light.pos, mujoco_light.cutoff, mujoco_light.exponent = light.position, 58, 2.5
    for object_index, scene_object in enumerate(scene.objects):
        body = world.add_body(mocap=True)
        for part_index, (mesh, image) in enumerate(scene_object.asset):
            name, (height, width, _) = f"{object_index}.{part_index}", image.shape
            texture = spec.add_texture(
                name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, height=height, width=width
            )
            texture.nchannel, texture.data = 3, image.tobytes()
            spec.add_material(name=name, specular=0.15).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
            vertices, normals, uv = (array.ravel() for array in mesh)
            spec.add_mesh(
                name=name,
                uservert=vertices,
                usernormal=normals,
                usertexcoord=uv,
                userface=np.arange(len(vertices) // 3),
                inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
            )
            body.add_geom(
                type=mujoco.mjtGeom.mjGEOM_MESH, meshname=name, material=name, contype=0, conaffinity=0
            )
    # MuJoCo's cameras look along -z, with y up.
    world.add_body(mocap=True).add_camera(quat=(0, 1, 0, 0), fovy=math.degrees(FIELD_OF_VIEW))
    return spec.compile()
