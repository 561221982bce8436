from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxtrack import InputError
from jaxtrack.io.disk import DiskArray
from jaxtrack.io.flow import FlowFrame, export_flow, read_flow
from jaxtrack.io.flow_writer import FlowMetadata, create_flow_writer
from jaxtrack.visualization.flow_colors import colorize_flow

FLOW = np.arange(36, dtype=np.float32).reshape(3, 2, 3, 2)
FIELDS = FLOW, FLOW[..., 0] % 4 == 0, FLOW[..., 1] / 36


def write_and_read(path, frames=(1, 2, 0)):
    (path.parent if path.suffix else path).mkdir(exist_ok=True)
    writer = create_flow_writer(path)
    metadata = FlowMetadata(np.array([0, 0.04, 0.1]), (2, 3), 1, "spot", {"size": [32, 48]}, "digest")
    writer.start(metadata, path.with_name("staging"), DiskArray, {})
    for t in frames:
        writer.write(FlowFrame(t, *(field[t] for field in FIELDS)))
    writer.finish()
    return read_flow(path)


@pytest.mark.parametrize("name", ["flow.npz", "flow"])
def test_frames_are_read_in_order(name, tmp_path):
    frames, *fields = zip(*write_and_read(tmp_path / name), strict=True)
    assert frames == (0, 1, 2)
    for actual, expected in zip(fields, FIELDS, strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_both_layouts_match_format_1(tmp_path):
    write_and_read(tmp_path / "flow.npz"), write_and_read(tmp_path / "flow")
    stored = np.load(Path(__file__).with_name("flow-format-1.npz"))
    archive, last = np.load(tmp_path / "flow.npz"), np.load(tmp_path / "flow/000002.npz")
    assert_array_equal(stored["flow"], FLOW)
    for key, value in stored.items():
        assert_array_equal(archive[key], value, strict=True)
        assert_array_equal(last[key], value[2:] if value.ndim else value, strict=True)


def test_an_unfinished_directory_is_refused(tmp_path):
    with pytest.raises(InputError, match="1 of 3 frames are missing, from frame 2"):
        write_and_read(tmp_path / "flow", frames=(1, 0))


def test_a_released_directory_opens_unless_it_has_a_gap(tmp_path):
    stored = np.load(Path(__file__).with_name("flow-format-1.npz"))
    for t in range(3):
        arrays = {key: value[t : t + 1] if value.ndim else value for key, value in stored.items()}
        np.savez(tmp_path / f"{t:06}.npz", **arrays)
    (tmp_path / ".unfinished-0a1.npz").touch()
    assert_array_equal([field.flow for field in read_flow(tmp_path)], FLOW)
    (tmp_path / "000000.npz").unlink()
    with pytest.raises(InputError, match="unfinished"):
        read_flow(tmp_path)


def test_an_export_checks_every_file_and_needs_no_temporary_space(tmp_path, monkeypatch):
    write_and_read(tmp_path / "flow.npz")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    (tmp_path / "shot.000002.png").write_bytes(b"plate")
    with pytest.raises(InputError, match=r"shot\.000002\.png"):
        export_flow(tmp_path / "flow.npz", tmp_path / "shot.flo")
    assert not list(tmp_path.glob("*.flo"))
    assert export_flow(tmp_path / "flow.npz", tmp_path / "shot.flo", force=True) == 3


def test_colors_match_the_middlebury_wheel():
    flow = np.array([[[0, 0], [4, 0], [2, 0], [40, 0], [0, 4], [-4, 0], [0, -4], [0, 0]]], np.float32)
    visible = np.arange(8)[None] < 7
    colors = colorize_flow(FlowFrame(0, flow, visible, flow[..., 0]), 4.0)[0]
    zero_and_rightward = [[255, 255, 255], [255, 0, 0], [255, 127, 127], [255, 0, 0]]
    expected = [*zero_and_rightward, [255, 229, 0], [0, 209, 255], [88, 0, 255], [127, 127, 127]]
    assert abs(colors - np.array(expected)).max() <= 1  # Middlebury rounds both its table and the image.
