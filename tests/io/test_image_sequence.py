"""Image directories, TIFF stacks, and arrays of other dtypes."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from jaxtrack import DamagedError, InputError
from jaxtrack.io.video import open_video

RGB = np.random.default_rng(0).integers(256, size=(12, 10, 14, 3), dtype=np.uint8)
GRAY = RGB[..., 0] // np.uint8([1] + [2] * 11)[:, None, None]  # Only the first frame is bright.
GRAY[0, 0, :2] = 0, 255
GRAY_16_BIT = np.uint16(100 + np.rint(GRAY * (3900 / 255)))


pytestmark = pytest.mark.usefixtures("chdir_tmp_path")


def read_frames(source):
    video = open_video(source)
    forward = np.stack(list(video.frames()))
    assert_array_equal(np.stack(list(video.reversed_frames(len(video) - 1))), forward[::-1])
    return forward


def convert_to_rgb(gray):
    return np.repeat(gray[..., None], 3, -1)


@pytest.mark.parametrize(
    "name",
    ["{}.png", "Frame ({}).PNG", "shot_v2.{:04}.bmp", "2024-1-5 {}.tif", "é_t{}_c1.tiff", "{0:.3g}.png"],
)
def test_directory_is_read_in_numeric_order_and_other_files_are_ignored(name):
    for index, frame in enumerate(RGB):
        Image.fromarray(frame).save(name.format(index / 4 if "g}" in name else index))
    for other_name in ("Thumbs.db", ".DS_Store", "._1.png", "metadata.txt"):
        Path(other_name).write_text("not an image")
    Path("old.png").mkdir()
    assert_array_equal(read_frames("."), RGB)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png", "2.png", "2.jpg"], "the same frame"),
        (["f1.png", "f2.png", "f2 - Copy.png"], "f2 - Copy.png does not match the name format of f1.png"),
        (["t1_c1.png", "t1_c2.png", "t2_c1.png", "t2_c2.png"], "differ in 'c1' and 'c2' as well as in time"),
        ([], "no images"),
    ],
)
def test_directory_with_ambiguous_order_is_rejected(names, message):
    for name in names:
        cv2.imwrite(name, RGB[0])
    with pytest.raises(InputError, match=message):
        open_video(".")


def test_exif_is_applied_and_mismatched_or_corrupt_images_are_named():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB[0])).save("0.png", exif=exif)
    assert_array_equal(read_frames("."), RGB[:1])
    cv2.imwrite("1.png", RGB[1, :5])
    with pytest.raises(InputError, match=r"1\.png is 14 × 5 uint8, but the first frame is 14 × 10"):
        read_frames(".")
    Path("1.png").write_bytes(Path("0.png").read_bytes()[:200])
    with pytest.raises(DamagedError, match=r"1\.png is damaged or truncated at frame 1"):
        read_frames(".")


def write_by_appending(path, stack):
    for page in stack:
        tifffile.imwrite(path, page, append=True)


def write_with_pillow(path, stack):
    first, *rest = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


WRITERS = {
    "plain": tifffile.imwrite,
    "big-endian": lambda path, stack: tifffile.imwrite(path, stack, byteorder=">", bigtiff=True),
    "imagej": lambda path, stack: tifffile.imwrite(path, stack, imagej=True),
    "one page listed": lambda path, stack: tifffile.imwrite(path, stack, imagej=True, truncate=True),
    "ome": lambda path, stack: tifffile.imwrite(path, stack, ome=True, compression="zlib"),
    "append": write_by_appending,
    "pillow": write_with_pillow,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_16_bit_stack_matches_the_8_bit_clip(write):
    write("deep.tif", GRAY_16_BIT)
    write("color.tif", RGB)
    assert_array_equal(read_frames("deep.tif"), convert_to_rgb(GRAY))
    assert_array_equal(read_frames("color.tif"), RGB)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_truncated_stack_raises(write):
    write("a.tif", GRAY_16_BIT)
    data = Path("a.tif").read_bytes()
    Path("a.tif").write_bytes(data[: len(data) * 2 // 5])
    with pytest.raises(DamagedError):
        read_frames("a.tif")


def test_channels_map_to_rgb_and_a_depth_axis_is_rejected():
    planes = np.moveaxis(RGB, -1, 1)
    tifffile.imwrite("a.tif", planes[:, :2], imagej=True, metadata={"axes": "TCYX", "finterval": 2.5})
    assert_array_equal(read_frames("a.tif"), RGB * (1, 1, 0))
    assert open_video("a.tif").times[2] == 5
    tifffile.imwrite("b.tif", planes, imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(InputError, match="depth or positions as well as time"):
        open_video("b.tif")


def test_16_bit_images_share_one_scale_that_ignores_a_hot_pixel():
    image = np.tile(100 + 10 * np.arange(256), (8, 1))
    ramp = np.stack([image, image // 2])
    ramp[0, 3, 100] = 65535
    for index, frame in enumerate(ramp):
        cv2.imwrite(f"{index}.png", np.uint16(frame))
    assert_allclose(read_frames(".")[:, 0, -1, 0], [255, 125], atol=1)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (RGB / 255, RGB),
        (RGB.astype(int), RGB),
        (np.concatenate([RGB, RGB[..., :1]], -1), RGB),
        (list(RGB), RGB),
        (GRAY, convert_to_rgb(GRAY)),
        (GRAY_16_BIT[..., None], convert_to_rgb(GRAY)),
        (np.where(GRAY, GRAY / 127.5 - 1, -1.0), convert_to_rgb(GRAY)),
    ],
)
def test_array_dtypes_and_layouts_convert_to_rgb(array, expected):
    assert_array_equal(read_frames(array), expected)


def test_oversized_image_is_rejected_before_decoding():
    Image.new("1", (20_000, 2)).save("0.png")
    for source in (".", "0.png", np.broadcast_to(np.uint8(0), (9, 10_000, 10_000, 3))):
        with pytest.raises(InputError, match="limits are 16,384"):
            open_video(source)
