"""The precision and the memory that this machine offers."""

from pathlib import Path

import jax
import psutil

from jaxtrack.backend import is_ampere_or_newer
from jaxtrack.errors import InputError
from jaxtrack.inference.slots import SupportPoints
from jaxtrack.models.base import Model, Precision

CPU_INFO = Path("/proc/cpuinfo")
CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def get_fastest_precision() -> Precision:
    """Return bfloat16 if the hardware has instructions for it. Emulated, it is slower than float32."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        has_bfloat16 = CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text().split()
    else:
        has_bfloat16 = device.platform == "tpu" or is_ampere_or_newer()
    return "bfloat16" if has_bfloat16 else "float32"


def check_memory(model: Model, support: SupportPoints, frame_count: int, point_count: int) -> None:
    """Raise `InputError` if tracking `point_count` points and their `support` needs more than is free."""
    # An online model keeps the state of every group, and an offline model finishes one group at a time.
    group_count = point_count if support.one_at_a_time and not model.offline else 1
    slot_count = group_count * support.count_slots(point_count)
    required_bytes = model.footprint(frame_count, slot_count)
    if not required_bytes or required_bytes <= (free_bytes := get_free_memory()):
        return
    sizes = f"need about {required_bytes / 1e9:.1f} GB, and {free_bytes / 1e9:.1f} GB are free"
    if model.offline:
        raise InputError(
            f"An offline model holds the whole video: these {frame_count:,} frames {sizes}. "
            "Use the online model, cotracker3."
        )
    raise InputError(
        f"With {model.name}, {slot_count:,} points (support included) {sizes}. Track fewer at once."
    )


def get_free_memory() -> int:
    """Return the number of bytes that the first device could still allocate."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"] - stats["bytes_in_use"]
    free_bytes = psutil.virtual_memory().available
    if CGROUP_MEMORY_LIMIT.exists() and (limit := CGROUP_MEMORY_LIMIT.read_text().strip()).isdigit():
        return min(free_bytes, int(limit) - psutil.Process().memory_info().rss)
    return free_bytes
