"""Check each export format against known coordinates, and with pandas or OpenCV as its reader."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import run_command

import jaxtrack
from jaxtrack import InputError, Tracks, read_queries

NAMES = ("nose", '=1+1, "[exec x]"')
XY = np.float32([[[12, 39.5], [0, 0]], [[13, 40], [5, 6]], [[14, 41], [79.5, 7]]])
TRACKS = Tracks(
    xy=XY,
    visible=np.array([[True, True], [True, False], [True, True]]),
    confidence=np.float32([[1, 1], [0.9, 0.2], [0.8, 0.7]]),
    queries=np.float32([[0, 12, 39.5], [0, 0, 0]]),
    query_point=np.int32([0, 1]),
    times=np.arange(3) / 25,
    names=NAMES,
    size=(100, 200),
    model="compact",
    settings={},
)


@pytest.fixture(autouse=True)
def _save_tracks(chdir_tmp_path):
    TRACKS.save("tracks.npz")


def run_export(name, options=""):
    assert run_command(f"export tracks.npz -o {name} {options}") == 0
    return Path(name)


def test_tidy_csv_is_read_by_pandas_and_as_queries():
    table = pd.read_csv(run_export("a.csv"))
    assert table.iloc[3].tolist() == [1, 0.04, "'" + NAMES[1], 5, 6, 0, 0.2]
    queries = read_queries("a.csv")
    assert queries.points[0] == NAMES
    assert_array_equal(queries.txy[:, 1:], XY.reshape(-1, 2))


def test_deeplabcut_export_has_its_three_row_header():
    table = pd.read_csv(run_export("a.csv", "--format DeepLabCut"), header=[0, 1, 2], index_col=0)
    assert table.columns.names == ["scorer", "bodyparts", "coords"] and table.index.tolist() == [0, 1, 2]
    assert_allclose(table["jaxtrack"]["'" + NAMES[1]], [[0, 0, 1], [np.nan, np.nan, 0], [79.5, 7, 0.7]])
    with pytest.raises(InputError, match="predictions, not labels"):
        read_queries("a.csv")


def test_napari_export_has_y_first_and_omits_occluded_points():
    rows = [[0, 0, 39.5, 12], [0, 1, 40, 13], [0, 2, 41, 14], [1, 0, 0, 0], [1, 2, 7, 79.5]]
    assert pd.read_csv(run_export("a.napari.csv")).iloc[:, :4].values.tolist() == rows
    points = pd.read_csv(run_export("a.points.csv"))
    assert points[["track_id", "axis-0", "axis-1", "axis-2"]].values.tolist() == rows


def test_compositor_exports_have_their_origin_at_a_corner():
    assert run_export("a.3de").read_text().split("\n") == [
        *("2", "nose", "0", "3", "1 12.5000 60.0000", "2 13.5000 59.5000", "3 14.5000 58.5000"),
        *(NAMES[1], "0", "2", "1 0.5000 99.5000", "3 80.0000 92.5000", ""),
    ]
    script = run_export("a.nk", "--first-frame 1001").read_text()
    assert "track1 {{curve x1001 0.5000 x1003 80.0000} {curve x1001 99.5000 x1003 92.5000}}" in script
    assert script.count("Tracker3 {") == 2 and " name nose\n" in script and "[" not in script

    run_export("a.ae.txt")
    text = Path("a.nose.ae.txt").read_bytes().decode()
    assert (
        len(list(Path().glob("a.*.ae.txt"))) == 2
        and "\tUnits Per Second\t25\r\n\tSource Width\t200\r\n" in text
    )
    assert text.endswith("\t2\t14.5000\t41.5000\t0\r\n\r\nEnd of Keyframe Data\r\n")


def test_3dequalizer_ignores_first_frame():
    with pytest.warns(UserWarning, match="counts frames from 1"):
        lines = run_export("a.3de", "--first-frame 1001").read_text().splitlines()
    assert lines[4] == "1 12.5000 60.0000"


@pytest.mark.parametrize(
    ("stored_size", "pixel_aspect", "x", "y"), [((100, 100), 2.0, 6.25, 40), ((50, 200), 0.5, 12.5, 20)]
)
def test_compositor_exports_use_stored_pixels(stored_size, pixel_aspect, x, y):
    Tracks(**vars(TRACKS) | {"stored_size": stored_size, "pixel_aspect": pixel_aspect}).save("tracks.npz")
    height, width = stored_size
    assert run_export("a.3de").read_text().splitlines()[4] == f"1 {x:.4f} {height - y:.4f}"
    script = run_export("a.nk").read_text()
    assert f"{{{{curve x1 {x:.4f} " in script and f"}} {{curve x1 {height - y:.4f} " in script
    run_export("a.ae.txt")
    text = Path("a.nose.ae.txt").read_text()
    assert (
        f"Width\t{width}\n\tSource Height\t{height}\n\tSource Pixel Aspect Ratio\t{pixel_aspect:g}\n" in text
    )
    assert f"\t0\t{x:.4f}\t{y:.4f}\t0\n" in text
    assert pd.read_csv(run_export("a.csv"))["x"][0] == 12


@pytest.mark.parametrize(
    "name", ["a.csv", "a.dlc.csv", "a.napari.csv", "a.points.csv", "a.nk", "a.3de", "a.ae.txt"]
)
def test_export_is_replaced_until_it_is_edited(name):
    moved_tracks = Tracks(**vars(TRACKS) | {"xy": XY + 1})
    *_, last_path = jaxtrack.export(moved_tracks, f"old/{name}")
    Path("old").rename("new")
    last_path = "new" / last_path.relative_to("old")
    before = last_path.read_bytes()
    first_path, *_ = jaxtrack.export(TRACKS, f"new/{name}")
    assert last_path.read_bytes() != before

    last_path.write_bytes(last_path.read_bytes().replace(b"00", b"01", 1))
    expected = first_path.read_bytes(), last_path.read_bytes()
    with pytest.raises(InputError, match="--force"):
        jaxtrack.export(moved_tracks, f"new/{name}")
    assert (first_path.read_bytes(), last_path.read_bytes()) == expected
    jaxtrack.export(moved_tracks, f"new/{name}", force=True)
    assert last_path.read_bytes() == before


def test_unrecorded_export_is_recognized_if_it_is_identical(monkeypatch, tmp_path):
    content = run_export("a.csv").read_bytes()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other_account"))
    assert run_command("export tracks.npz -o a.csv --first-frame 5") == 1
    assert run_export("a.csv").read_bytes() == content
    Path("a.csv").write_bytes(content + b"9,0,typed,1,1,1,1\n")
    assert run_command("export tracks.npz -o a.csv") == 1


@pytest.mark.parametrize("name", ["../../up", "a\nb", "@SUM(1)", "-x", "$env(HOME) {", "NOSE", "鼻"])
def test_point_names_are_escaped_and_cannot_change_the_directory(name):
    tracks = Tracks(**vars(TRACKS) | {"names": ("nose", name)})
    paths = jaxtrack.export(tracks, "out/a.ae.txt")
    assert {path.parent for path in paths} == {Path("out")} and len({str(p).lower() for p in paths}) == 2
    assert len(jaxtrack.export(tracks, "a.3de")[0].read_text().splitlines()) == 12
    script = jaxtrack.export(tracks, "a.nk")[0].read_text()
    assert (script.count("\n"), script.count("{"), "$" in script) == (16, 8, False)
    cell = pd.read_csv(jaxtrack.export(tracks, "a.csv")[0])["name"][1]
    assert cell == ("'" if name[0] in "@-" else "") + name


def test_flow_opens_in_opencv():
    source = Path(__file__).with_name("flow-format-1.npz")
    assert run_command(f"export {source} -o f.flo") == 0
    saved = np.load(source)
    for frame, flow, visible in zip(saved["frames"], saved["flow"], saved["visible"], strict=True):
        assert_array_equal(cv2.readOpticalFlow(f"f.{frame:06}.flo"), flow)
        assert_array_equal(cv2.imread(f"f.{frame:06}.png", 0) > 0, visible)


@pytest.mark.parametrize(
    "text",
    [
        "scorer,A,A,A,A\nbodyparts,nose,nose,tail,tail\ncoords,x,y,x,y\n"
        "labeled-data/v2/img003.png,1.5,2,,\nlabeled-data\\v2\\img010.png,3,4,5,6\n",
        "\ufeffscorer;;;A;A;A;A\r\nbodyparts;;;nose;nose;tail;tail\r\ncoords;;;x;y;x;y\r\n"
        "labeled-data;v2;img003.png;1,5;2\r\nlabeled-data;v2;img010.png;3;4;5;6\r\n",
    ],
)
def test_deeplabcut_labels_are_read_as_keyframes(text):
    Path("CollectedData_A.csv").write_text(text, newline="")
    queries = read_queries("CollectedData_A.csv")
    assert (queries.names, queries.txy.tolist()) == (
        ("nose", "nose", "tail"),
        [[3, 1.5, 2], [10, 3, 4], [10, 5, 6]],
    )


def test_unpaired_label_column_is_rejected_and_similar_names_warn():
    Path("a.csv").write_text("scorer,,A,A,A\nbodyparts,,nose,tail,tail\ncoords,,y,x,y\nimg3.png,,2,3,4\n")
    with pytest.raises(InputError, match="x and y for each part"):
        read_queries("a.csv")
    Path("a.csv").write_text("t,x,y,name\n0,1,1,nose\n5,1,1,Nose\n")
    with pytest.warns(UserWarning, match="'Nose' and 'nose' are two points"):
        read_queries("a.csv")
