"""The mapping of high-depth values to 8 bits, and the options that override it."""

import json

import av
import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from jaxtrack import InputError
from jaxtrack.io.video import open_video


def read_gray(source, **options):
    return np.stack(list(open_video(source, **options).frames()))[..., 1]


def write_ffv1(path, clip, pixel_format="gray16le"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 30)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *clip.shape[1:3], pixel_format
        for image in clip:
            frame = av.VideoFrame.from_ndarray(image, pixel_format if "gray" in pixel_format else "gray16le")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.fixture(params=["array", "float", "stack", "sequence", "ffv1"])
def store_clip(request, tmp_path):
    """Return a function that stores a uint16 clip as one kind of source."""

    def write(clip):
        match request.param:
            case "array":
                return clip
            case "float":
                return np.float32(clip)
            case "stack":
                tifffile.imwrite(tmp_path / "clip.tif", clip)
                return tmp_path / "clip.tif"
            case "sequence":
                for index, image in enumerate(clip):
                    cv2.imwrite(str(tmp_path / f"{index}.png"), image)
                return tmp_path
        return write_ffv1(tmp_path / "clip.mkv", clip)

    return write


@pytest.fixture(params=["smooth", "white noise"])
def texture(request, make_frames):
    """A moving uint8 texture that spans 0 to 255."""
    if request.param == "smooth":
        return make_frames(12)[..., 0]
    noise = np.random.default_rng(0).integers(256, size=(64, 96), dtype=np.uint8)
    return np.stack([noise[t : t + 48, 2 * t : 2 * t + 64] for t in range(12)])


def make_dim_clip(texture):
    return 100 + 2 * texture.astype(np.uint16)


def make_spots(sigma, noise_sigma):
    """Return three moving spots of height 3,000 on a background of 100."""
    t, y, x = np.ogrid[:12, :96, :128]
    centers = [(20, 20), (60, 45), (35, 70)]
    spots = sum(np.exp(-((x - 2 * t - x0) ** 2 + (y - t - y0) ** 2) / (2 * sigma**2)) for x0, y0 in centers)
    return np.uint16(
        np.rint(100 + 3000 * spots + np.random.default_rng(0).normal(0, noise_sigma, spots.shape))
    )


@pytest.mark.parametrize(
    ("region", "value"),
    [(np.s_[0], 65535), (np.s_[5], 40_000), (np.s_[:, 20:26, 30:36], 65535), (np.s_[:, 8:14, 8:14], 4095)],
    ids=["saturated first frame", "flash", "saturated spot", "saturated 12-bit spot"],
)
def test_saturation_leaves_the_other_pixels_as_in_the_clean_clip(store_clip, texture, region, value):
    clip, expected = make_dim_clip(texture), texture.copy()
    clip[region], expected[region] = value, 255
    assert_allclose(read_gray(store_clip(clip)), expected, atol=1)


def test_floats_saturate_at_1(texture):
    clip, expected = make_dim_clip(texture) / 65535, texture.copy()
    clip[:, 20:26, 30:36], expected[:, 20:26, 30:36] = 1, 255
    clip[:, 0, 0], expected[:, 0, 0] = np.nan, 0
    assert_allclose(read_gray(clip), expected, atol=1)


@pytest.mark.parametrize(("offset", "amplitude"), [(0, 50_000), (30_000, -30_000)], ids=["bright", "dark"])
def test_unsaturated_extreme_spot_is_compressed_but_not_clipped(texture, offset, amplitude):
    y, x = np.ogrid[:48, :64]
    spot = amplitude * np.exp(-((x - 30) ** 2 + (y - 20) ** 2) / 4)
    frames = read_gray(np.uint16(offset + make_dim_clip(texture) + spot))
    assert frames[:, 30:].std() > 0.4 * texture[:, 30:].std()
    assert (np.sign(amplitude) * np.diff(frames[:, 20, 27:31].astype(int)) > 0).all()


@pytest.mark.parametrize(("sigma", "noise_sigma"), [(1.5, 5), (1.5, 0), (0.2, 5), (3, 20)])
def test_sparse_spots_keep_a_linear_scale(store_clip, sigma, noise_sigma):
    clip = make_spots(sigma, noise_sigma)
    assert_allclose(read_gray(store_clip(clip)), (clip - clip.min()) / np.ptp(clip) * 255, atol=1)


@pytest.mark.parametrize("region", [np.s_[3], np.s_[:, 2:8, 100:106]], ids=["frame", "spot"])
def test_sparse_spots_keep_their_scale_despite_saturation(region):
    clip = make_spots(1.5, 5)
    expected = (clip - clip.min()) / np.ptp(clip) * 255
    clip[region], expected[region] = 65535, 255
    assert_allclose(read_gray(clip), expected, atol=2)


def test_saturated_spots_on_noise_are_the_signal():
    clip = make_spots(1.5, 5)
    is_spot = clip > 130
    assert_array_equal(read_gray(np.where(is_spot, 65535, clip)), 255 * is_spot)


def test_8_bit_clip_in_another_dtype_is_unchanged(texture):
    clip = texture // 16
    clip[:, 20:26, 30:36] = 255
    for source in (clip / 255, clip.astype(np.int32)):
        assert_array_equal(read_gray(source), clip)


@pytest.mark.parametrize("pixel_format", ["gray12le", "gbrp16le", "yuv444p16le"])
def test_other_high_depth_video_is_stretched(tmp_path, texture, pixel_format):
    video = open_video(write_ffv1(tmp_path / "clip.mkv", make_dim_clip(texture), pixel_format))
    assert_allclose(np.stack(list(video.reversed_frames(11)))[::-1, ..., 1], texture, atol=3)
    assert "--intensity-range" in video.notes[0]


def test_well_exposed_high_depth_video_that_starts_black_is_not_stretched(encode_video, make_frames):
    frames = 60 + make_frames(6) // 2
    frames[0] = 0
    path = encode_video("fade.mkv", frames, "ffv1", pix_fmt="yuv420p10le")
    with av.open(str(path)) as container:
        expected = [frame.to_ndarray(format="rgb24")[..., 1] for frame in container.decode(video=0)]
    assert_array_equal(read_gray(path), expected)


def test_intensity_range_is_in_stored_values(store_clip, make_frames):
    texture = make_frames(5)[..., 0]
    frames = read_gray(store_clip(make_dim_clip(texture)), intensity_range=(200, 455))
    assert_array_equal(frames, (2 * texture.astype(int) - 100).clip(0, 255))


def test_options_apply_to_8_bit_video_and_are_recorded(encode_video, make_frames):
    frames = make_frames(3) // 3
    path = encode_video("clip.mkv", frames, "ffv1", pix_fmt="bgr0")
    options = {"fps": 5, "channel": np.int64(2), "intensity_range": np.array([0, 85])}
    recorded = json.loads(json.dumps(open_video(path, **options).read_options))
    assert_array_equal(read_gray(path, **recorded), 3 * frames[..., 2])
    assert_allclose(open_video(path, **recorded).times, [0, 0.2, 0.4])
    videos = [open_video(path), *(open_video(path, **{name: value}) for name, value in options.items())]
    assert len({json.dumps(video.describe_source()) for video in videos}) == 4
    with pytest.raises(InputError, match="already open"):
        open_video(videos[0], fps=5)


def test_array_channel_is_selected_and_signal_is_not_treated_as_alpha(make_frames):
    texture = make_frames(3)[..., 0]
    channels = np.random.default_rng(0).integers(100, 110, (*texture.shape, 6), np.uint16)
    channels[..., 3] = make_dim_clip(texture)
    assert_array_equal(read_gray(channels, channel=3), read_gray(make_dim_clip(texture)))
    with pytest.raises(InputError, match="--channel"):
        open_video(channels[..., :4])


@pytest.mark.parametrize(
    "options",
    [
        {"fps": 0},
        {"fps": np.nan},
        {"channel": -1},
        {"intensity_range": (5, 5)},
        {"intensity_range": [3]},
    ],
    ids=str,
)
def test_invalid_option_is_rejected_by_name(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} .* got "):
        open_video(np.zeros((1, 8, 8), np.uint8), **options)
