"""Reading PyTorch's files. The two in this directory were written by PyTorch 2.13."""

import os
import pickle
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import write_pth

from jaxtrack import InputError
from jaxtrack.weights.pth import TorchCheckpoint, is_torch_checkpoint

TORCH_FILE = Path(__file__).with_name("torch-2.13.pth")
BASE = np.arange(24.0).reshape(2, 3, 4)


def test_views_and_dtypes_in_a_checkpoint_with_an_optimizer_and_a_pickled_module():
    expected = dict.fromkeys(["plain", "half", "brain", "double", "parameter"], BASE)
    expected |= {"permuted": BASE.transpose(2, 0, 1), "strided": BASE[1, ::2, 1:], "scalar": np.array(2.5)}
    expected |= {"expanded": BASE[0, [1, 1]], "count": np.array(3)}
    checkpoint = TorchCheckpoint(TORCH_FILE)
    assert checkpoint.shapes == {name: value.shape for name, value in expected.items()}
    for actual, value in zip(checkpoint.read_tensors(list(expected)), expected.values(), strict=True):
        assert_array_equal(actual, value.astype(np.float32), strict=True)


def test_the_legacy_format_is_rejected_with_advice():
    with pytest.raises(InputError, match="save it again"):
        is_torch_checkpoint(TORCH_FILE.with_name("torch-before-zip.pth"))


def test_code_in_the_file_is_not_executed(tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = write_pth(
        tmp_path / "a.pth", {"a": BASE}, lambda state: {"model": state, "extra": CreatesDirectory()}
    )
    assert TorchCheckpoint(path).shapes == {"a": (2, 3, 4)}
    assert not (tmp_path / "ran").exists()
    pickle.loads(pickle.dumps(CreatesDirectory()))
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("corruption", ["truncated", "no index", "bad index", "short storage", "no storage"])
def test_every_corruption_gives_the_same_error(tmp_path, corruption):
    with ZipFile(write_pth(tmp_path / "intact.pth", {"a": BASE})) as intact:
        members = {name: intact.read(name) for name in intact.namelist()}
    members |= {
        "no index": {"archive/data.pkl": None},
        "bad index": {"archive/data.pkl": members["archive/data.pkl"][:50]},
        "short storage": {"archive/data/0": members["archive/data/0"][:-4]},
        "no storage": {"archive/data/0": None},
    }.get(corruption, {})
    with ZipFile(path := tmp_path / "a.pth", "w") as archive:
        for name in filter(members.get, members):
            archive.writestr(name, members[name])
    if corruption == "truncated":
        path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"a\.pth is not a PyTorch checkpoint, or is damaged"):
        list(TorchCheckpoint(path).read_tensors(["a"]))
