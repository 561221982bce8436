"""RoboTAP's pickles, whose videos are instances of an ndarray subclass."""

import io
import pickle
import sys
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from data_pipeline.slide import slide
from data_pipeline.sources import DatasetOptions, open_dataset
from data_pipeline.sources.pickles import load_pickle

VideoArray = type("_VideoArray", (np.ndarray,), {"__module__": "mediapy"})


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_robotap_loads_without_mediapy(protocol, tmp_path):
    frames = slide(3, 16, 32)
    example = {
        "video": frames.view(VideoArray),
        "points": np.full((1, 3, 2), 0.25),
        "occluded": np.zeros((1, 3), bool),
    }
    with patch.dict(sys.modules, mediapy=SimpleNamespace(_VideoArray=VideoArray)):
        (tmp_path / "robotap_split0.pkl").write_bytes(pickle.dumps({"arm": example}, protocol))
    (clip,) = open_dataset(tmp_path, DatasetOptions()).videos()
    assert_array_equal(list(clip.video.frames()), frames)
    assert_allclose(clip.xy, np.full((3, 1, 2), (7.5, 3.5)))


def test_other_mediapy_globals_are_rejected():
    with pytest.raises(pickle.UnpicklingError, match=r"mediapy\.read_video"):
        load_pickle(io.BytesIO(b"cmediapy\nread_video\n."))
