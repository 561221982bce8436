"""Validation that the `[data]` sources share."""

from jaxtrack.config import require


def check_positive_interval(name: str, interval: tuple[int | float, int | float]) -> None:
    """Raise `InputError` unless `interval`, the value of the key `name`, is positive and ascending."""
    low, high = interval
    require(0 < low <= high, f"{name} must be a range [low, high] with 0 < low <= high, got {[low, high]}.")
