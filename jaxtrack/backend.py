"""Every choice that differs between a CPU and an accelerator, in one table."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax


@dataclass(frozen=True, kw_only=True)
class Backend:
    """Kernel and scheduling choices. They change speed and rounding, and never the computed function."""

    block_elements: int
    """The largest intermediate array in `in_blocks`: cache-sized on a CPU, a memory limit elsewhere."""
    cpu_workarounds: bool
    """Enables Winograd convolution, `apart`, two-pass argmax and float32 gradient products."""
    native_depthwise: bool
    """Runs a depthwise convolution as a grouped convolution instead of a sum of shifted maps."""
    fused_attention_min_keys: int | None
    """The key count from which bfloat16 attention calls `jax.nn.dot_product_attention`. None disables it."""
    bfloat16_activations: bool
    """Linear layers and 1 × 1 convolutions store bfloat16 results, which halves their memory traffic."""
    float32_precision: str
    """The `precision` of float32 products and convolutions."""
    unroll_small_loops: bool
    """Unrolls the homography fit, whose iterations are shorter than a kernel launch."""
    group_sizes: tuple[int, ...]
    """The slot counts, ascending, that are compiled for a model with independent points."""
    chunk_frames: int
    """Frames in one call of a model with independent points and no window overlap."""
    fuse_programs: bool
    """Runs such a model's encoder, link and scan as one program when there is one group."""
    uniform_chunks: bool
    """Pads the last chunk and splits the first, so that a video compiles one input shape."""
    compiler_options: tuple[tuple[str, Any], ...] = ()
    """XLA options for the programs that `jit_for_backend` compiles."""


_ACCELERATOR = Backend(
    block_elements=1 << 28,
    cpu_workarounds=False,
    native_depthwise=True,
    fused_attention_min_keys=8,
    bfloat16_activations=True,
    float32_precision="highest",
    unroll_small_loops=True,
    group_sizes=(1024, 4096, 10240),
    chunk_frames=16,
    fuse_programs=True,
    uniform_chunks=True,
)

BACKENDS = {
    "cpu": Backend(
        block_elements=3 << 20,
        cpu_workarounds=True,
        native_depthwise=False,
        fused_attention_min_keys=None,
        bfloat16_activations=False,
        float32_precision="highest",
        unroll_small_loops=False,
        group_sizes=(128,),
        chunk_frames=1,
        fuse_programs=False,
        uniform_chunks=False,
    ),
    "gpu": replace(
        _ACCELERATOR,
        compiler_options=(
            # Autotuning compiles and times many candidate kernels for each product and each fusion.
            ("xla_gpu_enable_triton_gemm", False),
            ("xla_gpu_experimental_enable_fusion_autotuner", False),
            # By default, a sequence of fewer than 5 kernels is not captured as a CUDA graph.
            ("xla_gpu_graph_min_graph_size", 2),
        ),
    ),
    "tpu": _ACCELERATOR,
}


def get_backend() -> Backend:
    """Return the choices for JAX's default platform. An unlisted platform gets the generic accelerator's."""
    return BACKENDS.get(jax.default_backend(), _ACCELERATOR)


def is_ampere_or_newer() -> bool:
    """Return whether the default device is an NVIDIA GPU with bfloat16 tensor cores and fused attention."""
    device = jax.local_devices()[0]
    major_version = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return major_version.isdigit() and int(major_version) >= 8


def jit_for_backend(**jit_options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return `jax.jit` with the backend's `compiler_options`, for functions never called under a trace.

    The backend is read at each call, so importing a module does not initialize a device.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def build_program(backend: Backend) -> Callable[..., Any]:
            # JAX caches traces by function identity, so each backend needs a distinct function object.
            distinct_function = functools.wraps(function)(lambda *arguments: function(*arguments))
            return jax.jit(distinct_function, compiler_options=dict(backend.compiler_options), **jit_options)

        return functools.wraps(function)(lambda *arguments: build_program(get_backend())(*arguments))

    return decorate
