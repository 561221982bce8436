"""Conversion from each dataset's native format to shards, and from shards to batches."""

import itertools
import json
import os
import pickle
import shutil
from collections import Counter
from pathlib import Path

import cv2
import jax
import lmdb
import numpy as np
import pytest
import tifffile
from markers import LACKS_TENSORFLOW, TENSORFLOW_REASON
from numpy.testing import assert_allclose, assert_array_equal
from support import ROOT, run_command

from data_pipeline.shards import ShardSource
from data_pipeline.shards.index import read_index
from data_pipeline.shards.order import select_record
from data_pipeline.shards.segmentation import Segmenter
from data_pipeline.slide import slide, slide_truth
from data_pipeline.sources import DatasetOptions, open_dataset
from jaxtrack import InputError
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video
from jaxtrack.labels import LabeledTracks
from jaxtrack.training.batch import Clip

if LACKS_TENSORFLOW:
    pytest.skip(TENSORFLOW_REASON, allow_module_level=True)

from data_pipeline.shard_writing import write_shards
from data_pipeline.shards import records
from data_pipeline.tensorflow_setup import tfds

FRAMES = slide(7, 48, 64)
XY = slide_truth([[0, 10, 12], [0, 30.5, 20], [0, 45, 8]], 7).astype(np.float32)
VISIBLE = np.arange(7)[:, None] >= [0, 0, 3]
SMALL_SETTINGS = {"frames": 3, "size": (24, 32), "points": 4}


pytestmark = pytest.mark.usefixtures("chdir_tmp_path")


def write_images(pattern, frames=FRAMES):
    Path(pattern).parent.mkdir(parents=True)
    for index, frame in enumerate(frames):
        cv2.imwrite(pattern.format(index), frame[..., ::-1])


def write_pointodyssey(directory="in/train/hall", frames=FRAMES, xy=XY, visible=VISIBLE):
    write_images(f"{directory}/rgbs/rgb_{{:05}}.jpg", frames)
    np.savez(
        f"{directory}/anno.npz", trajs_2d=np.float16(xy), visibs=visible, valids=visible | True, trajs_3d=None
    )


def write_cotracker_kubric():
    write_images("in/0007/frames/{:03}.png")
    np.save("in/0007/0007.npy", {"coords": XY.swapaxes(0, 1) + 0.5, "visibility": ~VISIBLE.T})


def write_alltracker_kubric():
    write_images("in/a/0/frames/{}.png")
    np.save(
        "in/a/0/annot.npy",
        {"point_xys": XY + 0.5, "point_visibs": VISIBLE, "point_xys_valid": VISIBLE | True},
    )


def write_clip_directory():
    write_video("in/a/video.mp4", FRAMES)
    np.savez(
        "in/a/labels.npz",
        points=(VISIBLE[..., None] * (XY + 0.5) / (64, 48)).swapaxes(0, 1),
        occluded=~VISIBLE.T,
    )


def convert_input(options=""):
    assert run_command(f"shards in out {options}") == 0
    return list(open_dataset("out", DatasetOptions()).videos())


def read_pixels(clip):
    return np.stack(list(clip.video.frames())).astype(int)


def write_numbered_shards(output_directory, count, first=0):
    """Write `count` clips, two per shard, where clip n has the uniform gray level 10n."""
    videos = (open_video(np.full_like(FRAMES, 10 * n)) for n in range(first, first + count))
    clips = (LabeledTracks(str(n), video, XY, VISIBLE, VISIBLE | True) for n, video in enumerate(videos))
    write_shards(clips, output_directory, Segmenter(), shard_bytes=2000)
    return output_directory


@pytest.mark.parametrize(
    "write", [write_pointodyssey, write_cotracker_kubric, write_alltracker_kubric, write_clip_directory]
)
def test_each_format_preserves_frames_and_labels(write):
    write()
    (clip,) = convert_input()
    (source,) = open_dataset("in", DatasetOptions(training=True)).videos()
    tolerance = 4 if write is write_clip_directory else 0  # A video is re-encoded as JPEG.
    assert abs(read_pixels(clip) - read_pixels(source)).mean() <= tolerance
    assert np.corrcoef(read_pixels(clip).ravel(), FRAMES.ravel())[0, 1] > 0.9
    assert_allclose(
        clip.xy, np.where(VISIBLE[..., None] | (write is not write_clip_directory), XY, np.nan), atol=1e-4
    )
    assert_array_equal(clip.visible, VISIBLE)
    assert clip.labelled.all()


def test_pointodyssey_root_selects_training_split_only(capsys):
    write_pointodyssey("in/test/held_back")
    assert run_command("shards in out") == 1
    assert "split 'train'" in capsys.readouterr().err
    write_pointodyssey()
    assert [clip.name for clip in convert_input()] == ["hall"]


def test_long_and_large_videos_are_split_and_downscaled():
    write_cotracker_kubric()
    clips = convert_input("--frames 3 --side 24")
    assert [clip.name for clip in clips] == ["0007@0", "0007@3", "0007@4"]
    assert [clip.xy.shape[1] for clip in clips] == [2, 3, 3]
    assert_allclose(clips[2].xy, (XY[4:] + 0.5) / 2 - 0.5)
    assert abs(read_pixels(clips[2]) - FRAMES[4:].reshape(3, 24, 2, 32, 2, 3).mean((2, 4))).mean() < 4


def test_cvo_becomes_twelve_pairs_with_a_label_for_every_pixel():
    def stack(spans):
        flows = np.concatenate([np.full((48, 64, 2), (2 * span, span)) for span in spans], -1)
        return np.uint16(flows * 128 + 32768)

    values = {
        "imgs": np.concatenate(FRAMES, -1),
        "fflows": stack(range(2, 7)),
        "bflows": stack(range(-2, -7, -1)),
    }
    values |= {"delta_fflows": stack([1] * 6), "delta_bflows": stack([-1] * 6)}
    with lmdb.open("in") as database, database.begin(write=True) as entries:
        entries.put(b"__samples__", pickle.dumps([0]))
        for key, value in values.items():
            entries.put(f"00000_{key}".encode(), pickle.dumps(value))
    spans = [round(float((pair.xy[1] - pair.xy[0])[0, 1])) for pair in convert_input()]
    assert sorted(spans) == [*range(-6, 0), *range(1, 7)]

    source = ShardSource(shards="out", frames=2, size=(32, 32), fit=0.0, points=32 * 32, seen_on=(0.0,))
    for clip in (source.load_clip(0, sample_index) for sample_index in range(12)):
        (x, y), (to_x, to_y) = clip.xy[:, clip.visible[1]].astype(int).swapaxes(1, 2)
        assert len(np.unique(clip.xy[0], axis=0)) == 32 * 32 and clip.labelled.all()
        assert len(x) > 300
        assert_array_equal(clip.frames[0, y, x], clip.frames[1, to_y, to_x])


def test_a_pickle_in_a_kubric_set_runs_no_code(capsys):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    write_cotracker_kubric()
    np.save("in/0007/0007.npy", {"coords": CreatesDirectory()})
    assert run_command("shards in out") == 1
    assert "0007.npy" in capsys.readouterr().err and not Path("ran").exists()


def test_tfds_loads_the_shards():
    examples = (
        tfds.builder_from_directory(write_numbered_shards("out", 3)).as_dataset("train").as_numpy_iterator()
    )
    found = {example["name"]: example for example in examples}
    assert sorted(found) == [b"0", b"1", b"2"]
    assert_array_equal(found[b"2"]["frames"], np.full_like(FRAMES, 20))
    assert_array_equal(found[b"2"]["xy"], XY)


def test_format_1_shards_load():
    """The fixture was written by format version 1, and must never be regenerated."""
    shutil.unpack_archive(Path(__file__).with_name("shards-format-1.zip"), "old")
    (clip,) = open_dataset("old", DatasetOptions()).videos()
    assert (read_pixels(clip) == np.arange(7)[:, None, None, None] * [1, 2, 3]).all()
    jax.tree.map(assert_array_equal, (clip.xy, clip.visible, clip.labelled), (XY, VISIBLE, VISIBLE | True))


def test_newer_format_version_is_rejected():
    Path("out").mkdir()
    Path("out/jaxtrack_index.json").write_text(json.dumps({"format_version": 2, "offsets": [[0]]}))
    with pytest.raises(InputError, match="format version 2"):
        read_index("out")


def test_inaccessible_path_is_not_reported_as_missing():
    Path("loop").symlink_to("loop")
    for open_path in (read_index, lambda path: open_dataset(path, DatasetOptions())):
        with pytest.raises(InputError, match="symbolic links"):
            open_path("loop/data")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_force_replaces_shards_and_keeps_other_files_and_bad_input_deletes_nothing(capsys):
    write_cotracker_kubric()
    write_numbered_shards("out", 3)
    Path("out/jaxtrack-train.tfrecord-00000.bak").write_text("mine")
    before = read_files("out")
    assert run_command("shards out out --force") == 1 and "is an input" in capsys.readouterr().err
    Path("empty.pkl").write_bytes(pickle.dumps([]))
    assert run_command("shards empty.pkl out --force") == 1
    assert read_files("out") == before
    assert [clip.name for clip in convert_input("--force")] == ["0007"]
    assert read_files("out").keys() == before.keys() - {"jaxtrack-train.tfrecord-00001"}


@pytest.fixture
def interrupted_conversion(monkeypatch):
    """Convert three videos of three segments, and copy the state at the sixth to `out`, as a kill leaves it.

    Returns the conversion function, and the names of the segments that have been encoded since.
    """
    for seed in range(3):
        write_pointodyssey(f"in/train/{seed}", slide(7, 48, 64, seed), visible=VISIBLE | True)
    encoded_names = []

    def serialize(segment):
        if len(encoded_names) == 5 and not Path("out").exists():
            shutil.copytree("expected", "out")
        encoded_names.append(segment.name)
        return records.serialize_segment(segment)

    def convert(output_directory, frames=3):
        dataset = open_dataset("in", DatasetOptions(training=True))
        write_shards(dataset, output_directory, Segmenter(max_frames=frames), shard_bytes=shard_bytes)

    segment = next(
        Segmenter(max_frames=3).split_videos(open_dataset("in", DatasetOptions(training=True)).videos())
    )
    shard_bytes = int(2.5 * len(records.serialize_segment(segment)))
    monkeypatch.setattr("data_pipeline.shard_writing.serialize_segment", serialize)
    monkeypatch.setattr("data_pipeline.shard_writing.get_cpu_count", lambda: 1)
    monkeypatch.setattr("data_pipeline.shards.resumption.ProgressFile.is_due", lambda self: True)
    convert("expected")
    encoded_names.clear()
    return convert, encoded_names


@pytest.mark.parametrize(("truncated_shard", "expected_count"), [(None, 4), (1, 5), (0, 7)])
def test_a_killed_conversion_resumes_to_the_same_files(
    interrupted_conversion, truncated_shard, expected_count
):
    convert, encoded_names = interrupted_conversion
    if truncated_shard is not None:
        path = Path(f"out/jaxtrack-train.tfrecord-{truncated_shard:05}")
        path.write_bytes(path.read_bytes()[:-9])
    convert("out")
    assert len(encoded_names) == expected_count
    assert read_files("out") == read_files("expected")


@pytest.mark.parametrize("change", ["frame", "option"])
def test_a_conversion_restarts_if_its_input_or_options_changed(interrupted_conversion, change):
    convert, encoded_names = interrupted_conversion
    if change == "frame":
        cv2.imwrite("in/train/0/rgbs/rgb_00000.jpg", FRAMES[3])
    convert("out", frames=3 if change == "frame" else 4)
    assert encoded_names[0] == "0@0" and len(read_index("out")) == len(encoded_names)


def test_generated_clips_resume_without_generating_the_earlier_ones(monkeypatch):
    generated_indices = []

    def generate_clip(self, seed, step, index):
        generated_indices.append(index)
        return Clip(FRAMES, XY, VISIBLE, VISIBLE, np.zeros(3, int))

    monkeypatch.setattr("data_pipeline.procedural.Procedural.clip", generate_clip)
    videos = open_dataset("procedural", DatasetOptions(videos=4)).videos(2)
    assert ([video.name for video in videos], generated_indices) == (["00002", "00003"], [2, 3])


def write_deeplabcut_project(labeled_frames):
    """Frame n has the gray level 4 n, in channel 1 of 2."""
    levels = np.arange(0, 240, 4, dtype=np.uint8)[:, None, None, None] * np.uint8([0, 1])[:, None, None]
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", np.tile(levels, (1, 1, 24, 32)), imagej=True, metadata={"axes": "TCYX"})
    rows = "".join(f"img{frame:03}.png,10,12\n" for frame in labeled_frames)
    Path("in/CollectedData_A.csv").write_text(f"scorer,A,A\nbodyparts,nose,nose\ncoords,x,y\n{rows}")


def test_sparse_labels_give_only_clips_that_span_a_pair(capsys):
    write_deeplabcut_project([2, 17, 26, 55])
    assert [clip.name for clip in convert_input("--frames 20 --channel 1")] == ["a@2", "a@17"]
    assert "with 2 usable pairs" in capsys.readouterr().out
    batch = next(ShardSource(shards="out", **SMALL_SETTINGS, late_queries=0.0).batches(0, 0, range(2)))
    assert sorted((batch.frames[:, ::2, 0, 0, 0] / 4).round().tolist()) == [[2, 17], [17, 26]]
    assert batch.labelled[:, :, 0].tolist() == [[True, False, True]] * 2


def test_labels_without_a_pair_are_rejected_with_the_count(capsys):
    write_deeplabcut_project([2, 27, 55])
    assert run_command("shards in out --frames 20") == 1
    message = capsys.readouterr().err
    assert "0 usable pairs among its 3 labeled frames" in message and "--frames 26" in message


def test_shards_without_a_pair_are_rejected_in_a_mixture(monkeypatch):
    """Earlier releases wrote such records."""
    monkeypatch.setattr("data_pipeline.shards.segmentation.count_supervised_pairs", lambda *_: 1)
    write_deeplabcut_project([2, 55])
    convert_input("--frames 20")
    with pytest.raises(InputError, match="2 records in out have 0 usable pairs"):
        ShardSource(shards=["out", write_numbered_shards("dense", 1)], **SMALL_SETTINGS).batches(
            0, 0, range(2)
        )


def test_only_an_unfinished_conversion_is_overwritten():
    write_numbered_shards("out", 3)
    with pytest.raises(InputError, match="already holds shards"):
        write_numbered_shards("out", 1)
    Path("out/jaxtrack_index.json").unlink()
    with pytest.raises(InputError, match="no finished shards"):
        read_index("out")
    assert len(read_index(write_numbered_shards("out", 1))) == len(list(Path("out").glob("*tfrecord*"))) == 1
    with pytest.raises(InputError, match="holds other files"):
        write_numbered_shards(".", 1)


@pytest.mark.parametrize("weights", [[1.0], [3.0, 1.0], [0.1, 0.7, 0.2]])
def test_sources_mix_by_weight_and_reshuffle_every_epoch(weights):
    counts = [7, 11, 13][: len(weights)]
    stream = [select_record(sample_index, 5, weights, counts) for sample_index in range(1000)]
    for source, (weight, count) in enumerate(zip(weights, counts, strict=True)):
        indices = [record for origin, record in stream if origin == source]
        assert abs(len(indices) - 1000 * weight / sum(weights)) <= len(weights)
        epochs = np.reshape(indices[: 5 * count], (5, count))
        assert (np.sort(epochs) == np.arange(count)).all() and len(np.unique(epochs, axis=0)) == 5
    assert stream != [select_record(sample_index, 6, weights, counts) for sample_index in range(1000)]


def test_batches_depend_only_on_seed_and_step():
    shards = {write_numbered_shards("a", 3): 3, write_numbered_shards("b", 2, first=10): 1, "unused": 0}
    source = ShardSource(shards=shards, **SMALL_SETTINGS, scale=(1.0, 2.0), flip=(0.5, 0.5))
    full_batches = list(itertools.islice(source.batches(1, 0, range(4)), 6))
    gray_counts = Counter(int(frames.max()) for batch in full_batches for frames in batch.frames)
    assert gray_counts == {0: 6, 10: 6, 20: 6, 100: 3, 110: 3}
    resumed = next(source.batches(1, 5, range(2, 4), batch_size=4))
    jax.tree.map(lambda part, expected: assert_array_equal(part, expected[2:]), resumed, full_batches[5])
    jax.tree.map(
        lambda one, expected: assert_array_equal(one, expected[3]), source.load_clip(1, 23), full_batches[5]
    )


@pytest.mark.parametrize("corruption", ["flipped", "truncated", "truncated between records", "missing"])
def test_corrupt_shard_is_reported(corruption):
    path, offset = read_index(write_numbered_shards("out", 4)).locate_record(3)
    data = Path(path).read_bytes()
    Path(path).unlink()
    if corruption != "missing":
        flipped = data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]
        Path(path).write_bytes({"flipped": flipped, "truncated": data[:-1]}.get(corruption, data[:offset]))
    assert offset > 0
    with pytest.raises(InputError, match=r"shard out/jaxtrack-train\.tfrecord-00001 is (damaged|missing)"):
        next(ShardSource(shards="out", **SMALL_SETTINGS).batches(0, 0, range(4)))


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT.parent / "shared").is_dir(), reason="the Kubric sample is not available")
def test_loss_decreases_on_kubric_and_pointodyssey():
    queries = np.random.default_rng(0).uniform(0, (0, 60, 50), (40, 3))
    for seed in range(2):
        write_pointodyssey(
            f"in/train/{seed}", slide(16, 72, 96, seed), slide_truth(queries, 16), np.ones((16, 40), bool)
        )
    assert run_command("shards in odyssey") == 0
    assert run_command(f"shards {ROOT.parent}/shared/formats/kubric_sample kubric") == 0
    smoke = (ROOT / "experiments/configs/smoke.toml").read_text()
    Path("run.toml").write_text(smoke.replace("textures = 8", "shards = { kubric = 2, odyssey = 1 }"))
    changes = "validation.data=odyssey data.flip=[0.5,0.5] run.steps=60 optimiser.learning_rate=3e-3"
    assert run_command(f"train run.toml --out run --set {' --set '.join(changes.split())}") == 0
    losses = [json.loads(line)["loss"] for line in Path("run/log.jsonl").read_text().splitlines()]
    assert losses[-1] < 0.7 * losses[0]
