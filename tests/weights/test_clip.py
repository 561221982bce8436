"""CLIP's layers against a NumPy implementation, on a file in OpenCLIP's format."""

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from support import TINY_COMPACT, make_random_params

from jaxtrack import InputError
from jaxtrack.layers.clip import ClipResNet
from jaxtrack.models import Compact
from jaxtrack.weights.clip import CLIP_REPOSITORY, find_clip, import_clip_params


def test_imported_layers_compute_convolutions_and_batch_norms(tmp_path):
    rng, tensors = np.random.default_rng(0), {}

    def apply_conv_and_norm(x, conv, norm, channels, side=1, stride=1):
        weight = tensors[f"visual.{conv}.weight"] = rng.normal(0, 0.3, (channels, len(x), side, side))
        norm_names = [f"visual.{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        values = rng.uniform([[0.5], [0], [-0.5], [0.5]], 1, (4, channels))
        tensors.update(zip(norm_names, values, strict=True))
        gain, bias, mean, variance = values[..., None, None]
        windows = sliding_window_view(np.pad(x, [(0, 0), *[(side // 2,) * 2] * 2]), (side, side), (1, 2))
        y = np.einsum("oiyx,ihwyx->ohw", weight, windows[:, ::stride, ::stride])
        return (y - mean) / np.sqrt(variance + 1e-5) * gain + bias

    def avg_pool(x, factor):
        return x.reshape(len(x), x.shape[1] // factor, factor, -1, factor).mean((2, 4))

    x = image = rng.normal(size=(3, 16, 24))
    for i, (channels, stride) in enumerate([(2, 2), (2, 1), (4, 1)], 1):
        x = apply_conv_and_norm(x, f"conv{i}", f"bn{i}", channels, 3, stride).clip(0)
    x = avg_pool(x, 2)
    for block, width, factor in [("layer1.0", 4, 1), ("layer2.0", 8, 2)]:
        y = apply_conv_and_norm(x, f"{block}.conv1", f"{block}.bn1", width).clip(0)
        y = apply_conv_and_norm(y, f"{block}.conv2", f"{block}.bn2", width, 3).clip(0)
        y = apply_conv_and_norm(avg_pool(y, factor), f"{block}.conv3", f"{block}.bn3", 4 * width)
        x = (
            y
            + apply_conv_and_norm(
                avg_pool(x, factor), f"{block}.downsample.0", f"{block}.downsample.1", 4 * width
            )
        ).clip(0)
    safetensors.numpy.save_file(
        {name: np.float32(value) for name, value in tensors.items()}, tmp_path / "clip"
    )

    params = import_clip_params(make_random_params(TINY_COMPACT), tmp_path / "clip")["encoder"]["clip"]
    maps = ClipResNet(4, (1, 1)).apply({"params": params}, jnp.float32(image.transpose(1, 2, 0)[None]))
    assert x.max() > 1
    assert_allclose(maps[-1][0], x.transpose(1, 2, 0), atol=1e-4)
    with pytest.raises(InputError, match="shape"):
        import_clip_params(make_random_params(Compact()), tmp_path / "clip")


def test_the_offline_error_names_the_url(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"huggingface\.co/timm.*open_clip_model\.safetensors"):
        find_clip(CLIP_REPOSITORY)
