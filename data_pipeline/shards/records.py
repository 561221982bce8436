"""The record format: a segment's encoded frames and its tracks. Dense flow is one track per pixel."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from data_pipeline.shards.segmentation import Segment
from data_pipeline.tensorflow_setup import tf, tfds
from jaxtrack.errors import InputError
from jaxtrack.io.video import EncodedImageVideo
from jaxtrack.labels import LabeledTracks

FEATURES = tfds.features.FeaturesDict(
    {
        "name": tfds.features.Text(),
        "size": tfds.features.Tensor(shape=(2,), dtype=np.int32),
        "frames": tfds.features.Sequence(tfds.features.Image(shape=(None, None, 3))),
        "xy": tfds.features.Tensor(shape=(None, None, 2), dtype=np.float32, encoding="zlib"),
        "visible": tfds.features.Tensor(shape=(None, None), dtype=np.bool_, encoding="zlib"),
        "labelled": tfds.features.Tensor(shape=(None, None), dtype=np.bool_, encoding="zlib"),
    }
)
FEATURE_KEYS = tuple(FEATURES.keys())


def serialize_segment(segment: Segment) -> bytes:
    labels = {"xy": segment.xy.astype(np.float32), "visible": segment.visible, "labelled": segment.labelled}
    video_features = {"size": [segment.video.height, segment.video.width], "frames": segment.encode_frames()}
    return FEATURES.serialize_example({"name": segment.name, **video_features, **labels})


def fetch_record(path: Any, offset: Any) -> dict[str, Any]:
    """Read the record at the byte `offset` of `path`, with its frames still encoded. Works in tf.data."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=[path], compression_type="", buffer_size=0, byte_offsets=[tf.cast(offset, tf.int64)]
    )
    record = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
    decoders = {"frames": tfds.decode.SkipDecoding()}
    return FEATURES.deserialize_example(record.take(1).get_single_element(), decoders=decoders)


def record_to_tracks(record: Mapping[str, Any]) -> LabeledTracks:
    """Convert the NumPy values of a fetched `record`."""
    name = bytes(record["name"]).decode()
    video = EncodedImageVideo(name, list(record["frames"]), tuple(record["size"].tolist()))
    return LabeledTracks(name, video, record["xy"], record["visible"], record["labelled"])


def load_record(path: str, offset: int) -> LabeledTracks:
    try:
        return record_to_tracks({key: value.numpy() for key, value in fetch_record(path, offset).items()})
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError) as error:
        raise InputError(f"The shard {path} is damaged or truncated, at byte {offset}.") from error
    except tf.errors.OpError as error:
        raise InputError(f"Can't read the shard {path}: {error.message.rpartition('}} ')[2]}") from error
