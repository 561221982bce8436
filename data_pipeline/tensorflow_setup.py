"""TensorFlow and TFDS, imported with logging reduced, accelerators hidden and cloud look-ups disabled."""

import contextlib
import logging
import os
import sys

from jaxtrack.errors import InputError
from jaxtrack.extras import import_extra

# Importing JAX sets the log level to 1, at which TensorFlow reports that it has found no GPU.
os.environ["TF_CPP_MIN_LOG_LEVEL"] = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1").replace("1", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# Records are read in random order. With the default block size, each bucket read would fetch 64 MB.
os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "1")

try:
    tf = import_extra("tensorflow", "data")
except InputError as error:
    if sys.version_info < (3, 15):
        raise
    raise InputError(
        "Shards and Kubric need TensorFlow, which has no build for Python 3.15: "
        "install jaxtrack's extra `data` on Python 3.12 to 3.14."
    ) from error
tfds = import_extra("tensorflow_datasets", "data")
gcs_utils = import_extra("tensorflow_datasets.core.utils.gcs_utils", "data")


def _is_relevant(record: logging.LogRecord) -> bool:
    """Filter out the repeated dtype deprecation warnings that TFDS's own calls cause."""
    message = record.getMessage()
    return not ("dtype" in message and "deprecated" in message)


for logger in (logging.getLogger("absl"), tf.get_logger()):
    logger.addFilter(_is_relevant)
# TFDS triggers this warning whenever a record is read eagerly.
tf.get_logger().addFilter(lambda record: "parallel_iterations" not in record.getMessage())
gcs_utils._is_gcs_disabled = True  # Otherwise TFDS looks up each dataset in its public bucket.
with contextlib.suppress(RuntimeError):  # Raised if the caller has already initialized TensorFlow's devices.
    for device_type in ("GPU", "TPU"):
        tf.config.set_visible_devices([], device_type)

__all__ = ["tf", "tfds"]
