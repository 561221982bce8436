"""The authors' checkpoints: which model a file is for, and what each of our tensors is called there."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from flax.traverse_util import unflatten_dict

from jaxtrack.errors import InputError
from jaxtrack.models import AllTracker, CoTracker2, CoTracker3, Model, Spot
from jaxtrack.models.base import Params
from jaxtrack.weights.pth import Checkpoint
from jaxtrack.weights.shapes import Shape, check_finite, check_shapes, needed_shapes

OFFLINE_TABLE = 60
"""Only the length of its time table tells offline CoTracker3 from online."""

# Each rule rewrites our name, with dots for slashes, as the rules before it have left it.
_RESIDUAL = {
    r"stages\.stem": "conv1",
    r"stages\.layer(\d)_": r"layer\1.",
    r"shortcut": "downsample.0",
}
_ALL_STAGES = {
    r"^encoder\.fuse": "encoder.conv2",
    r"^encoder\.out": "encoder.conv3",
    **_RESIDUAL,
    r"^encoder": "fnet",
}
_BLOCK = {
    r"\.(query|key_value|out)\.": r".attn.\1.",
    r"attn\.query": "attn.to_q",
    r"attn\.key_value": "attn.to_kv",
    r"attn\.out": "attn.to_out",
    r"mlp\.first": "mlp.fc1",
    r"mlp\.second": "mlp.fc2",
}
_MOTION = {r"correlation(\d)": r"convc\1", r"estimate(\d)": r"convf\1", r"\.both": ".conv"}
_COTRACKER = {
    **_ALL_STAGES,
    r"refiner\.time_table": "time_emb",
    r"refiner\.position_table": "pos_emb",
    r"refiner\.feature_norm": "norm",
    r"refiner\.feature_update": "track_feat_updater.0",
    r"refiner\.visibility": "vis_predictor.0",
    r"refiner\.correlation": "corr_mlp",
    r"refiner(\.transformer)?": "updateformer",
    r"\.embed": ".input_transform",
    r"\.update\.": ".flow_head.",
    r"\.verdict": ".vis_conf_head",
    r"\.proxies": ".virual_tracks",
    r"\.time(\d+)": r".time_blocks.\1",
    **_BLOCK,
    r"(gather|scatter)\.attn": r"\1.cross_attn",
    r"context_norm": "norm_context",
    r"tracks(\d+)\.gather": r"space_virtual2point_blocks.\1",
    r"tracks(\d+)\.mix": r"space_virtual_blocks.\1",
    r"tracks(\d+)\.scatter": r"space_point2virtual_blocks.\1",
}
_SPOT = {
    **_RESIDUAL,
    r"\.out\.": ".conv2.",
    r"^encoder": "fnet",
    r"^context": "cnet",
    r"decoder\.recall\.key": "key_proj",
    r"decoder\.recall\.fuse": "fuser",
    r"decoder\.sensory_gru": "s_m_update",
    r"^decoder": "update_block",
    r"\.motion": ".encoder",
    **_MOTION,
    r"\.update_": ".convz_",
    r"\.reset_": ".convr_",
    r"\.candidate_": ".convq_",
    r"across\.(conv.)": r"\g<1>1",
    r"down\.(conv.)": r"\g<1>2",
    r"_sensory": "_m",
    r"_(kernel|bias)$": r".\1",
    r"head\.first": "head.conv1",
    r"head\.second": "head.conv2",
    r"logit_head": "alpha_head",
    r"flow_scores": "mask",
    r"logit_scores": "alpha_mask",
    r"\.first": ".0",
    r"\.second": ".2",
}
_CONVNEXT = {
    r"^encoder\.out": "dot_conv",
    r"^encoder": "cnn.features",
    r"entry0": "0.0",
    r"norm0": "0.1",
    r"norm([12])": lambda match: f"{2 * int(match[1])}.0",
    r"entry([12])": lambda match: f"{2 * int(match[1])}.1",
    r"stage(\d)_": lambda match: f"{2 * int(match[1]) + 1}.",
}
_ALLTRACKER = {
    r"decoder\.time_table": "time_emb",
    r"decoder\.flow_head": "flow_head",
    r"decoder\.logit_head": "visconf_head",
    r"decoder\.scores": "upsample_weight",
    r"^decoder": "update_block",
    r"\.motion": ".motion_encoder",
    **_MOTION,
    r"\.compress": ".compressor",
    r"\.finish": ".final_conv",
    r"time_(\d+)": lambda match: f"refine.{2 * int(match[1])}",
    r"space_(\d+)": lambda match: f"refine.{2 * int(match[1]) + 1}",
    r"\.gain": ".layer_scale",
    r"\.depthwise": ".block.0",
    r"\.norm\.": ".block.2.",
    r"(\d)\.mlp\.first": r"\1.block.3",
    r"(\d)\.mlp\.second": r"\1.block.5",
    **_BLOCK,
    r"\.first": ".0",
    r"\.second": ".2",
}


class Stored(NamedTuple):
    """How a checkpoint holds one of our tensors."""

    name: str
    shape: Shape
    axes: tuple[int, ...]
    """Our axes in the checkpoint's order. It may have more, of length one."""


def recognise(path: Path) -> Model:
    """The model, from whole groups of tensors, so that one missing tensor can be named later."""
    shapes = Checkpoint(path).shapes

    def has(start: str) -> bool:
        return any(name.startswith(start) for name in shapes)

    if has("updateformer."):
        model = CoTracker3() if has("corr_mlp.") else CoTracker2(wrong_axis_mask=True)
        table = shapes.get("time_emb", ())
        frames = table[1] if len(table) == 3 and table[1] and table[1] % 2 == 0 else model.window_frames
        offline = isinstance(model, CoTracker3) and frames == OFFLINE_TABLE
        return (
            CoTracker3(window_frames=frames, offline=True)
            if offline
            else replace(model, window_frames=frames)
        )
    if has("update_block.gru.") and has("update_block.alpha_"):
        return Spot()
    if has("update_block.refine."):
        return AllTracker(backbone="convnext" if has("cnn.") else "residual")
    raise InputError(f"{path} doesn't hold a state dict of CoTracker2, CoTracker3, SPOT or AllTracker.")


def read_params(path: Path, model: Model, all_of_it: bool = True) -> Params:
    """The tensors that `model` needs. With `all_of_it`, others in the file get a warning."""
    checkpoint, stored = Checkpoint(path), layout(model)
    check_shapes(path, checkpoint.shapes, {tensor.name: tensor.shape for tensor in stored.values()})
    unused = sorted(checkpoint.shapes.keys() - {tensor.name for tensor in stored.values()})
    if unused and all_of_it:
        more = f" and {len(unused) - 1} more" * (len(unused) > 1)
        warnings.warn(f"{path} has tensors that {model.name} doesn't use: {unused[0]}{more}.", stacklevel=2)
    flat, shapes = {}, needed_shapes(model)
    values = checkpoint.tensors([tensor.name for tensor in stored.values()])
    for (ours, (name, _, axes)), value in zip(stored.items(), values, strict=True):
        check_finite(path, name, value)
        flat[ours] = value.reshape([shapes[ours][axis] for axis in axes]).transpose(np.argsort(axes).tolist())
    return unflatten_dict(flat, sep="/")


def layout(model: Model) -> dict[str, Stored]:
    """For each of the model's tensors, how the official code stores it."""
    rules = _rules(model)
    stored = {}
    for ours, shape in needed_shapes(model).items():
        name = ours.replace("/", ".")
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        stored[ours] = _stored(re.sub(r"\.(kernel|scale)$", ".weight", name), shape, "time_" in ours)
    return stored


def _rules(model: Model) -> list[tuple]:
    tables: list[Mapping]
    if isinstance(model, AllTracker):
        tables = [_CONVNEXT if model.backbone == "convnext" else _ALL_STAGES, _ALLTRACKER]
    elif isinstance(model, Spot | CoTracker2 | CoTracker3):
        tables = [_SPOT if isinstance(model, Spot) else _COTRACKER]
    else:
        raise InputError(f"A PyTorch checkpoint holds no weights for {model.name}.")
    return [rule for table in tables for rule in table.items()]


def _stored(name: str, shape: Shape, over_time: bool) -> Stored:
    """PyTorch puts a kernel's outputs first, then its inputs, and gives tables a batch axis."""
    axes = tuple(range(len(shape)))
    if name.endswith(".weight") or name == "pos_emb":
        axes = {1: (0,), 2: (1, 0), 3: (2, 0, 1), 4: (3, 2, 0, 1)}[len(shape)]
    shape = tuple(shape[axis] for axis in axes)
    if name.endswith("_emb"):
        shape = (1, *shape)
    elif name.endswith("virual_tracks"):
        shape = (1, shape[0], 1, shape[1])
    elif name.endswith("layer_scale"):
        shape += (1,) if over_time else (1, 1)
    return Stored(name, shape, axes)
