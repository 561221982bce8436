import dataclasses
from pathlib import Path

import numpy as np
import pytest

from jaxtrack.errors import InputError
from jaxtrack.io.disk import DiskArray
from jaxtrack.io.tracks import Tracks, open_tracks

FORMAT_1 = Path(__file__).with_name("format-1.npz")
CONTENTS = {
    "xy": np.array([[[1.5, 2], [30, 4]], [[2.5, 3], [31, 5]], [[3.5, 4], [-7.25, 6]]], np.float32),
    "visible": np.array([[True, True], [True, True], [True, False]]),
    "confidence": np.array([[1, 0.75], [0.5, 1], [0.25, 0]], np.float32),
    "queries": np.array([[0, 1.5, 2], [1, 31, 5]], np.float32),
    "query_point": np.array([0, 1], np.int32),
    "times": np.array([0, 0.04, 0.125]),
    "names": ("007", "Schwänzchen"),
    "size": (48, 64),
    "model": "compact",
    "settings": {"size": [256, 256], "precision": "float32"},
}


def assert_has_contents(tracks):
    for name, expected in CONTENTS.items():
        if isinstance(expected, np.ndarray):
            np.testing.assert_array_equal(getattr(tracks, name)[:], expected, strict=True)
        else:
            assert getattr(tracks, name) == expected


def save_modified_copy(path, save=np.savez, **changes):
    with np.load(FORMAT_1) as file:
        save(path, **{name: array for name, array in {**file, **changes}.items() if array is not None})
    return path


def test_format_1_file_opens_with_all_fields():
    assert_has_contents(Tracks.load(FORMAT_1))
    with open_tracks(FORMAT_1) as tracks:
        assert_has_contents(tracks)


def test_numpy_reads_a_saved_file_at_exactly_its_path(tmp_path):
    Tracks(**CONTENTS).save(tmp_path / "result")
    assert_has_contents(Tracks.load(str(tmp_path / "result")))
    with np.load(tmp_path / "result", allow_pickle=False) as file:
        assert set(file) == {*CONTENTS, "format_version"}
        assert file["format_version"] == 1
        assert file["settings"] == '{"size": [256, 256], "precision": "float32"}'
        for name in CONTENTS.keys() - {"settings"}:
            np.testing.assert_array_equal(file[name], CONTENTS[name])


def test_a_file_saved_again_by_numpy_still_opens(tmp_path):
    changes = {"xy": np.asfortranarray(CONTENTS["xy"]), "confidence": CONTENTS["confidence"].astype(">f8")}
    path = save_modified_copy(tmp_path / "edited.npz", np.savez_compressed, **changes)
    assert_has_contents(Tracks.load(path))
    with open_tracks(path) as tracks:
        assert_has_contents(tracks)


def test_no_points_round_trip(tmp_path, make_tracks):
    make_tracks(np.zeros((4, 0, 2))).save(tmp_path / "none.npz")
    with open_tracks(tmp_path / "none.npz") as tracks:
        assert (tracks.xy[:].shape, tracks.names) == ((4, 0, 2), ())


def test_long_tracks_are_saved_and_opened_in_blocks(tmp_path, make_tracks, measure_memory):
    frame_count, point_count = 3000, 1000
    xy = DiskArray((frame_count, point_count, 2), np.float32)
    xy[2990:] = np.arange(10)[:, None, None]
    long_tracks = dataclasses.replace(
        make_tracks(np.zeros((1, point_count, 2))),
        xy=xy,
        visible=DiskArray((frame_count, point_count), bool),
        confidence=DiskArray((frame_count, point_count), np.float32),
        times=np.arange(frame_count) / 30,
    )

    def save_and_reopen():
        long_tracks.save(tmp_path / "long.npz")
        with open_tracks(tmp_path / "long.npz") as tracks:
            return tracks.xy[-3:]

    last_rows, peak_bytes = measure_memory(save_and_reopen)
    assert last_rows[:, -1, 1].tolist() == [7, 8, 9]
    assert peak_bytes < (tmp_path / "long.npz").stat().st_size / 8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2, "xy": None}, "version 2.*upgrade"),
        ({"format_version": None}, "no array called 'format_version'"),
        ({"visible": None}, "no array called 'visible'"),
        ({"visible": CONTENTS["confidence"]}, "'visible' must have rows of bool"),
        ({"xy": CONTENTS["xy"][:2]}, r"xy must be \[3, 2, 2\]"),
        ({"extra_depth": np.zeros((3, 5))}, r"extra_depth must be \[3, 2\]"),
        ({"extra_depth": np.full((3, 2), "text")}, "'extra_depth'"),
        ({"query_point": np.array([0, 2])}, "query_point"),
        ({"names": np.array(["a", {}], object)}, "not a tracks file"),
        ({"xy": CONTENTS["xy"].astype(object)}, "'xy'"),
        ({"settings": "{"}, "not a tracks file"),
    ],
)
def test_foreign_files_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        Tracks.load(save_modified_copy(tmp_path / "other.npz", **changes))


def test_corruption_at_any_offset_is_refused_or_harmless(tmp_path):
    data, path = FORMAT_1.read_bytes(), tmp_path / "damaged.npz"
    for position in range(0, len(data), 7):
        path.write_bytes(data[:position])
        with pytest.raises(InputError):
            Tracks.load(path)
        path.write_bytes(data[:position] + bytes([data[position] ^ 0xFF]) + data[position + 1 :])
        try:
            assert_has_contents(Tracks.load(path))
        except InputError as error:
            assert "damaged.npz" in str(error)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        Tracks.load(tmp_path / "missing.npz")


def test_saving_replaces_a_foreign_file_only_with_force(tmp_path):
    tracks, path = Tracks.load(Path(__file__).with_name("format-1.npz")), tmp_path / "labels.npz"
    np.savez(path, labels=[1, 2])
    with pytest.raises(InputError, match="force=True"):
        tracks.save(path)
    assert np.load(path)["labels"].tolist() == [1, 2]
    tracks.save(path, force=True)
    tracks.save(path)
    assert Tracks.load(path).names == tracks.names
