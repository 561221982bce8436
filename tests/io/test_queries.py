import csv
import io
from collections import namedtuple

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jaxtrack.errors import InputError
from jaxtrack.io.queries import (
    Queries,
    as_positions,
    as_queries,
    check_queries,
    grid_queries,
    read_mask,
    read_queries,
)

TXY = [[0, 10.5, 20.25], [3, 1100.75, 48]]


@pytest.fixture
def parse_text(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "queries.csv").write_bytes(text.encode(encoding))
        return read_queries(tmp_path / "queries.csv")

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "t,x,y\n0,10.5,20.25\n3,1100.75,48\n",
        "\ufeffT,X,Y\r\n0,10.5,20.25\r\n3.0,1.10075e3,+48",
        "y, t, x\r20.25, 0, 10.5\r48, 3, 1100.75\r",
        "sep=;\nt;x;y;\n0;10,5;20,25;\n;;;\n3;1100,75;48;\n",
        't,x,y\n0,"10,5","20,25"\n3,"1100,750",48\n',
        '"t"\t"x"\t"y"\n0\t10.5\t20.25\n3\t1100.75\t48\n',
        "  t     x        y\n  0     10.5     20.25  \n  3     1100.75  48\n",
        "Points as t x y on the mouse,,\n\n,t,x,y,score\n0,0,10.5,20.25,a\n\n1,3,1100.75,48,b\n",
        '"size, px",t,x,y,score\n7,0,10.5,20.25,1\n8,3,1100.75,48,1\n',
        "# t,x,y,name\n0,10.5,20.25\n3,1100.75,48,\n",
    ],
)
def test_common_csv_dialects_are_parsed(parse_text, text):
    queries = parse_text(text)
    assert queries.txy.tolist() == TXY
    assert queries.names == ("0", "1")


def test_names_are_not_converted(parse_text):
    queries = parse_text('Name,t,x,y\n007,0,1,1\n"ear, left",0,1,1\nNA,0,1,1\n,0,1,1\n鼻,0,1,1\n')
    assert queries.names == ("007", "ear, left", "NA", "3", "鼻")


def test_header_only_file_has_no_queries(parse_text):
    assert parse_text("t,x,y\n").txy.shape == (0, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("0,1,2\n", "no header"),
        ("t,x,y,x\n", "line 1: two columns are named 'x'"),
        ("t,x,y\n\n0,1\n", "line 3: y is missing"),
        ("t,x,y\n0,NaN,2\n", "line 2: x is 'NaN'"),
        ("t,x,y\n0,1_0,2\n", "line 2: x is '1_0'"),
        ("t,x,y\n0,10,5,20,5\n", "line 2: there are more values"),
        ("t;x;y\n0;1,250;2\n", "line 2: x is '1,250', which is ambiguous"),
        ("t;x;y\n0;1.250;2,5\n", "line 2: x is '1.250', which is ambiguous"),
        ("t;x;y\n0;1.100,75;2\n", "line 2: x is '1.100,75', which has a thousands separator"),
        ("t;x;y\n0;20.250;2\n0;1,100.75;2\n", "line 3: x is '1,100.75', which has a thousands separator"),
        ("t,x,y\n1\xa0100,1,2\n", "line 2: t is .*thousands separator"),
        ("t,x,y\n0,1,1'100\n", "line 2: y is .*thousands separator"),
        ('t,x,y,name\n0,1,2,"a\n0,3,4,b\n', "line 2: a quote is not closed"),
        ("t,x,y,name\n0,1,2,1\n5,3,4,\n", "line 3: give this point a name, since another is '1'"),
    ],
)
def test_invalid_file_error_names_the_line(parse_text, text, message):
    with pytest.raises(InputError, match=message):
        parse_text(text)


def test_unreadable_files_are_rejected(parse_text, tmp_path):
    with pytest.raises(InputError, match="CSV UTF-8"):
        parse_text("t,x,y\n", "utf-16")
    with pytest.raises(InputError, match="No such file"):
        read_queries(tmp_path / "missing.csv")


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32, np.float64])
def test_arrays_are_copied(dtype):
    array = np.array([[0, 1, 2], [3, 4, 5]], dtype)
    queries = as_queries(array)
    assert queries.txy.dtype == np.float32
    assert queries.txy.tolist() == array.tolist() == as_queries(array.tolist()).txy.tolist()
    assert not np.shares_memory(queries.txy, array)
    assert not np.shares_memory(as_queries(queries).txy, queries.txy)


TABLE = pd.DataFrame(
    {"t": [0, 3], "Y": [20.25, 48], "score": [7, 8], " x": [10.5, 1100.75], "name": ["NA", None]}
)
Point = namedtuple("Point", "y x t name")


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.convert_dtypes(),
        TABLE.set_index("t"),
        TABLE.set_index(["name", "t"]),
        TABLE.set_index("t", drop=False),
        TABLE.reindex([0, 5, 1]),
        TABLE.to_records(),
        list(TABLE.to_records()),
        TABLE.to_dict("list"),
        TABLE.to_dict("series"),
        TABLE.to_dict("records"),
        TABLE.to_dict(),
        [row for _, row in TABLE.iterrows()],
        list(csv.DictReader(io.StringIO(TABLE.to_csv()))),
        [Point(20.25, 10.5, 0, "NA"), Point(48, 1100.75, 3, "")],
        [{"name": "NA", "y": 20.25, "x": 10.5, "t": 0}, {"x": np.float32(1100.75), "t": 3, "y": 48}],
        np.array(
            [(20.25, 10.5, 0, b"NA"), (48, 1100.75, 3, b"")],
            {"names": Point._fields, "formats": ["f4", "f4", "u1", "S4"]},
        ),
    ],
)
def test_named_columns_are_read_by_name(table):
    queries = as_queries(table)
    assert (queries.txy.tolist(), queries.names) == (TXY, ("NA", "1"))
    assert as_positions(table).tolist() == [row[1:] for row in TXY]


def test_unnamed_columns_scalars_and_empty_tables():
    assert as_queries(pd.DataFrame(TXY)).txy.tolist() == TXY
    assert as_queries(pd.DataFrame(TXY).rename_axis("point")).txy.tolist() == TXY
    assert as_queries({"y": [1, 2], "x": [3, 4], "t": 0}).txy.tolist() == [[0, 3, 1], [0, 4, 2]]
    assert as_queries(TABLE[:0]).txy.shape == (0, 3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame(TXY, columns=["frame", "row", "column"]), r"\(t, x, y\), got \['frame', 'row'"),
        (TABLE.assign(X=1), "one each of"),
        (TABLE.assign(Y=[1, np.nan]), "row 2: y is missing"),
        ({"t": [0], "x": [1, 2], "y": [1, 2]}, "equal length"),
        ([{"t": 0, "x": 1, "y": 2}, [0, 1, 2]], "must all have named fields"),
    ],
)
def test_invalid_tables_are_rejected(table, message):
    with pytest.raises(InputError, match=message):
        as_queries(table)


def test_empty_list_gives_no_points():
    queries = as_queries([])
    check_queries(queries, range(1), (1, 1))
    assert (queries.txy.shape, queries.names) == ((0, 3), ())


@pytest.mark.parametrize(
    "value", [[0, 1, 2], [[1, 2]], [[0, 1, 2], [0, 1]], [[0, None, 2]], "queries.csv", None]
)
def test_non_tabular_values_are_rejected(value):
    with pytest.raises(InputError, match=r"\(t, x, y\)"):
        as_queries(value)


def test_the_corners_of_the_first_and_last_frame_are_allowed():
    check_queries(as_queries([[0, -0.5, -0.5], [9, 159.5, 47.5]]), range(10), (48, 160))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0, np.nan, 1], "not a finite number"),
        ([0, 1, 1e300], "not a finite number"),
        ([2.5, 1, 1], "between frames"),
        ([-1, 1, 1], "frames 0 to 9"),
        ([10, 1, 1], "frames 0 to 9"),
        ([0, -0.6, 1], r"160 wide and 48 high\.$"),
        ([0, 100, 47.6], r"160 wide and 48 high\.$"),
        ([0, 10, 120], "x and y may be swapped"),
    ],
)
def test_invalid_query_error_names_the_row(row, message):
    queries = Queries(as_queries([[0, 100, 1], row]).txy, ("ear", "nose"))
    with pytest.raises(InputError, match=f"row 2 .'nose'.*{message}"):
        check_queries(queries, range(10), (48, 160))


def test_grid_is_cell_centers_in_row_major_order():
    assert grid_queries(2, 4, 8).txy.tolist() == [[0, 1.5, 0.5], [0, 5.5, 0.5], [0, 1.5, 2.5], [0, 5.5, 2.5]]


def test_mask_keeps_the_grid_points_on_it():
    mask = np.zeros((9, 15), bool)
    mask[1, 12] = mask[7, 2] = mask[0, 0] = True
    queries = grid_queries(3, 9, 15, mask)
    assert (queries.txy.tolist(), queries.names) == ([[0, 12, 1], [0, 2, 7]], ("0", "1"))
    with pytest.raises(InputError, match="finer grid"):
        grid_queries(1, 9, 15, mask)


@pytest.mark.parametrize(("n", "message"), [(0, "at least 1"), (501, "limit is 250,000"), (10**9, "limit")])
def test_grid_sizes_are_limited(n, message):
    with pytest.raises(InputError, match=message):
        grid_queries(n, 48, 64)


@pytest.mark.parametrize(
    ("mode", "off", "on"),
    [
        ("1", 0, 1),
        ("L", 0, 255),
        ("L", 0, 1),
        ("I;16", 0, 1),
        ("P", (0, 0, 0), (128, 0, 0)),
        ("RGB", (0, 0, 0), (0, 0, 1)),
        ("RGBA", (0, 0, 0, 255), (255, 255, 255, 255)),
        ("RGBA", (255, 255, 255, 0), (0, 0, 0, 255)),
        ("RGBA", (0, 0, 0, 0), (255, 0, 0, 100)),
        ("LA", (255, 0), (0, 255)),
    ],
)
def test_masks_are_read_from_every_png_mode(tmp_path, mode, off, on):
    image = Image.new(mode, (3, 2), off)
    image.putpixel((2, 0), on)
    image.save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png", 2, 3).tolist() == [[False, False, True], [False, False, False]]


def test_invalid_masks_are_rejected(tmp_path):
    for name in ("mask.png", "mask.jpg"):
        cv2.imwrite(str(tmp_path / name), np.zeros((3, 2), np.uint8))
    (tmp_path / "truncated.png").write_bytes((tmp_path / "mask.png").read_bytes()[:30])
    for name, message in [
        ("mask.png", "2 wide and 3 high, but the video is 3 wide and 2 high"),
        ("mask.jpg", "not a PNG"),
        ("truncated.png", "damaged"),
        ("missing.png", "No such file"),
    ]:
        with pytest.raises(InputError, match=message):
            read_mask(tmp_path / name, 2, 3)
