"""The version check of all stored formats, and migrations of what earlier releases stored."""

from collections.abc import Mapping
from typing import Any

from jaxtrack.errors import InputError

IMPLICIT_MODEL_FIELDS: dict[str, dict[str, Any]] = {
    "compact": {"scene_motion": False, "neighbor_attention": False}
}
"""By model name: the value of each field in stored configs and tracks that predate it."""


def check_format_version(version: int, supported: int, subject: object) -> None:
    """Reject data that a later release wrote.

    Args:
        version: The format version that is stored with the data.
        supported: The newest version that this release reads.
        subject: A path or a phrase that identifies the data. The error message starts with it.

    Raises:
        InputError: If `version` is greater than `supported`.
    """
    if version > supported:
        raise InputError(
            f"{subject} has format version {version}, but this jaxtrack reads versions up to {supported}: "
            "upgrade jaxtrack."
        )


def migrate_model_fields(model_class: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Add to a stored config the fields that it predates, including those of `model_class`'s bases."""
    implicit_fields: dict[str, Any] = {}
    for base in reversed(model_class.__mro__):
        implicit_fields |= IMPLICIT_MODEL_FIELDS.get(vars(base).get("name", ""), {})
    return implicit_fields | dict(fields)
