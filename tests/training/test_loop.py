"""Complete runs of the training loop."""

import itertools
import json
import logging
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import jax
import numpy as np
import pytest
from etils import epath
from fsspec.implementations.local import LocalFileSystem
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    ROOT,
    TINY_MODELS,
    DenseShiftModel,
    ShiftModel,
    make_random_params,
    make_shift_clip,
    run_python,
)
from tensorboardX.proto.event_pb2 import Event
from toy_training import SMOKE_CONFIG, TOY_CONFIG, generate_toy_batches, read_tensors

import jaxtrack
from data_pipeline.slide import slide
from jaxtrack import InputError, locking
from jaxtrack.evaluation.protocols import Protocol
from jaxtrack.io.video import open_video
from jaxtrack.labels import LabeledFlow, LabeledTracks
from jaxtrack.models import MODELS
from jaxtrack.training import initialization, loop
from jaxtrack.training.checkpoints import CheckpointManager
from jaxtrack.training.config import RunConfig, TrainConfig, ValidationConfig, read_config
from jaxtrack.training.initialization import initialize_params
from jaxtrack.training.loop import train
from jaxtrack.training.run_directory import read_resumed_model
from jaxtrack.training.validation import Validator
from jaxtrack.weights.native import save_weights

KILL_SCRIPT = """
import os, signal, sys, time
from pathlib import Path
from toy_training import TOY_CONFIG, generate_toy_batches
from jaxtrack.training.loop import train

def generate_batches(*arguments):
    for step, batch in enumerate(generate_toy_batches(*arguments)):
        if step == 27:
            while not Path(sys.argv[1], "checkpoints/20").exists():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)
        yield batch

train(TOY_CONFIG, generate_batches, sys.argv[1])
"""


@pytest.fixture(scope="module")
def toy_run(tmp_path_factory):
    """The directory of an uninterrupted run of `TOY_CONFIG`."""
    return train(TOY_CONFIG, generate_toy_batches, tmp_path_factory.mktemp("toy")).parent


def replace_run(config=TOY_CONFIG, **changes):
    return replace(config, run=replace(config.run, **changes))


def train_partially(directory, step_count):
    """Train `TOY_CONFIG` on a batch source that ends after `step_count` steps."""
    with pytest.raises(InputError, match=f"ended after step {step_count}"):
        train(
            TOY_CONFIG,
            lambda *arguments: itertools.islice(generate_toy_batches(*arguments), step_count),
            directory,
        )


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_logged_steps(directory):
    return [entry["step"] for entry in read_json_lines(directory / "log.jsonl")]


def iterate_tensorboard_values(directory):
    """Yield (step, value). A record is an 8-byte length, a 4-byte CRC, the event, and another CRC."""
    for path in sorted(directory.glob("tensorboard/*")):
        data = path.read_bytes()
        while data:
            length = int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            yield from ((event.step, value) for value in event.summary.value)


def test_killed_run_resumes_to_bit_identical_weights(toy_run, tmp_path, caplog):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    killed = run_python("-c", KILL_SCRIPT, tmp_path, env=environment, timeout=400)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert read_logged_steps(tmp_path) == [10, 20, 25]
    assert not (tmp_path / "weights.safetensors").exists()

    with caplog.at_level(logging.INFO, "jaxtrack.training"):
        train(TOY_CONFIG, generate_toy_batches, tmp_path)
    assert "resuming from step 20" in caplog.messages
    assert read_tensors(tmp_path)["gain"].tobytes() == read_tensors(toy_run)["gain"].tobytes()
    assert read_logged_steps(tmp_path) == [10, 20, 25, 30, 40]


@pytest.mark.slow
def test_killed_smoke_run_resumes_to_identical_weights_that_track(tmp_path):
    command = ["-m", "jaxtrack", "train", SMOKE_CONFIG, "--out"]
    uninterrupted, killed = tmp_path / "uninterrupted", tmp_path / "killed"
    run_python(*command, uninterrupted, check=True)
    with subprocess.Popen([sys.executable, *command, killed]) as process:
        while process.poll() is None and not (killed / "checkpoints/10").exists():
            time.sleep(0.01)
        process.kill()
    assert not (killed / "weights.safetensors").exists()
    assert "resuming from step" in run_python(*command, killed, check=True).stdout

    jax.tree.map(assert_array_equal, read_tensors(killed), read_tensors(uninterrupted))
    assert {value.dtype.name for value in read_tensors(uninterrupted).values()} == {"float32"}
    log = read_json_lines(uninterrupted / "log.jsonl")
    assert log[-1]["loss"] < 0.9 * log[0]["loss"]
    assert json.loads((killed / "validation.jsonl").read_text())["delta_avg"] > 40
    tracks = jaxtrack.load(uninterrupted).track(slide(3), [[0, 60, 40]])
    assert np.linalg.norm(tracks.xy[-1, 0] - (64, 42)) < np.hypot(4, 2)


def test_windowed_model_converges_to_the_optimum(toy_run):
    assert read_tensors(toy_run)["gain"] == pytest.approx(0.5, abs=0.06)


def test_incomplete_checkpoint_is_ignored(toy_run, tmp_path, caplog):
    train_partially(tmp_path, 25)
    (tmp_path / "checkpoints/30.orbax-checkpoint-tmp").mkdir()
    with caplog.at_level(logging.INFO, "jaxtrack.training"):
        train(TOY_CONFIG, generate_toy_batches, tmp_path)
    assert "resuming from step 20" in caplog.messages
    assert read_tensors(tmp_path) == read_tensors(toy_run)
    assert read_logged_steps(tmp_path) == [10, 20, 25, 30, 40]


def test_other_runs_and_foreign_weights_are_not_overwritten(toy_run, tmp_path):
    with pytest.raises(InputError, match=r"run\.seed was 0, now 1"):
        train(replace_run(seed=1), generate_toy_batches, toy_run)
    (tmp_path / "weights.safetensors").write_text("user data")
    with pytest.raises(InputError, match="overwrite"):
        train(TOY_CONFIG, generate_toy_batches, tmp_path)
    assert (tmp_path / "weights.safetensors").read_text() == "user data"


def test_inaccessible_checkpoints_are_not_treated_as_absent(toy_run, tmp_path):
    stored_config = (toy_run / "config.json").read_bytes()
    (tmp_path / "config.json").write_bytes(stored_config)
    (tmp_path / "checkpoints").symlink_to("checkpoints")  # stat fails with ELOOP, even for root.
    with pytest.raises(InputError, match="checkpoints"):
        train(replace_run(seed=1), generate_toy_batches, tmp_path)
    assert (tmp_path / "config.json").read_bytes() == stored_config


@pytest.mark.parametrize("seed", [0, 1])
def test_concurrent_trainer_is_rejected_and_changes_nothing(seed, toy_run, tmp_path):
    def read_files():
        return {path: path.read_bytes() for path in tmp_path.glob("*") if path.is_file()}

    def start_second_trainer(*arguments):
        expected = read_files()
        with pytest.raises(InputError, match="Another jaxtrack process is writing to"):
            train(replace_run(seed=seed), generate_toy_batches, tmp_path, force=True)
        assert read_files() == expected
        return generate_toy_batches(*arguments)

    train(TOY_CONFIG, start_second_trainer, tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["run"]["seed"] == 0
    assert read_tensors(tmp_path) == read_tensors(toy_run)


def test_force_replaces_foreign_files_but_not_the_initial_weights(toy_run, tmp_path):
    for name in ("weights.safetensors", "log.jsonl", "notes.txt"):
        (tmp_path / name).write_text("user data\n")
    with pytest.raises(InputError, match="overwrite the input"):
        train(replace_run(initial_weights=str(tmp_path)), generate_toy_batches, tmp_path, force=True)
    train(TOY_CONFIG, generate_toy_batches, tmp_path, force=True)
    assert read_tensors(tmp_path) == read_tensors(toy_run)
    assert (tmp_path / "notes.txt").read_text() == "user data\n"


def test_batches_without_a_label_after_any_query_are_rejected(tmp_path):
    def label_only_queries(*arguments):
        for batch in generate_toy_batches(*arguments):
            yield batch._replace(labelled=batch.labelled & (np.arange(5) == 0)[:, None])

    with pytest.raises(InputError, match="first 3 batches have 0 usable pairs"):
        train(replace_run(steps=3), label_only_queries, tmp_path)
    assert not (tmp_path / "weights.safetensors").exists()


def test_config_may_change_before_the_first_checkpoint(tmp_path):
    with pytest.raises(InputError, match="misspelled"):
        train(replace_run(steps=1, initial_weights="misspelled"), generate_toy_batches, tmp_path)
    assert train(TOY_CONFIG, generate_toy_batches, tmp_path).exists()


def test_fine_tuning_starts_from_the_initial_weights(toy_run, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, ShiftModel.name, ShiftModel)
    config = TrainConfig(run=RunConfig(steps=1, initial_weights=str(toy_run)), model=ShiftModel())
    train(config, generate_toy_batches, tmp_path)
    assert_allclose(read_tensors(tmp_path)["gain"], read_tensors(toy_run)["gain"], atol=0.01)


@pytest.mark.parametrize("settings", [{"micro_batch": 1}, {"micro_batch": 3}, {"rematerialise": True}])
def test_memory_settings_may_change_on_resume_and_preserve_the_weights(toy_run, tmp_path, settings):
    train_partially(tmp_path, 10)
    train(replace_run(**settings), generate_toy_batches, tmp_path)
    assert_allclose(read_tensors(tmp_path)["gain"], read_tensors(toy_run)["gain"], atol=1e-5)


def test_missing_stored_key_has_its_default_and_data_subtables_are_compared_entirely(tmp_path):
    config = replace(replace_run(steps=1), data={"shards": {"a": 1}})
    train(config, generate_toy_batches, tmp_path)
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["run"]["frozen"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    changed_config = replace(replace_run(config, frozen=("gain",)), data={"shards": {"b": 1}})
    message = r"data\.shards was {'a': 1}, now {'b': 1}; run\.frozen was \[\], now"
    with pytest.raises(InputError, match=message):
        train(changed_config, generate_toy_batches, tmp_path)


def test_nonfinite_steps_end_the_run_and_do_not_corrupt_checkpoints(tmp_path):
    def generate_overflowing_batches(*arguments):
        for step, batch in enumerate(generate_toy_batches(*arguments)):
            yield batch._replace(xy=batch.xy * np.float32(1e30 if step >= 12 else 1))

    with pytest.raises(InputError, match="28 steps up to 40 were not finite"):
        train(TOY_CONFIG, generate_overflowing_batches, tmp_path)
    train(TOY_CONFIG, generate_toy_batches, tmp_path)
    assert np.isfinite(read_tensors(tmp_path)["gain"])


def test_corrupt_checkpoint_error_names_its_directory(tmp_path):
    train(replace_run(steps=1), generate_toy_batches, tmp_path)
    for path in (tmp_path / "checkpoints/1").rglob("manifest.ocdbt"):
        path.write_bytes(b"")
    with pytest.raises(InputError, match=r"Can't read .*checkpoints/1 "):
        train(replace_run(steps=1), generate_toy_batches, tmp_path)


def test_metrics_and_images_are_written_and_an_interrupted_validation_is_repeated(tmp_path):
    frames, shifts = make_shift_clip(5)
    frames, all_true = frames // 32, np.ones((5, 1), bool)
    xy = 3.5 + (shifts // 32 - shifts[0] // 32)[:, None] / 2
    video = LabeledTracks("a", open_video(frames), xy, all_true, all_true)
    validator = Validator([video], Protocol(task="first"))
    config = replace(replace_run(steps=30), validation=ValidationConfig(every=15))
    with pytest.raises(InputError, match="No video"):
        train(config, generate_toy_batches, tmp_path, validator=validator._replace(videos=[]))
    train(config, generate_toy_batches, tmp_path, validator=validator)

    scores = read_json_lines(tmp_path / "validation.jsonl")
    assert [entry["step"] for entry in scores] == [15, 30]
    errors = 32 * abs(2 * read_tensors(tmp_path)["gain"] - 1) * np.linalg.norm(xy[1:, 0] - 3.5, axis=-1)
    assert scores[1]["delta_avg"] == pytest.approx(100 * np.mean(errors[:, None] < [1, 2, 4, 8, 16]))
    values = {(step, value.tag): value for step, value in iterate_tensorboard_values(tmp_path)}
    assert values[30, "validation/AJ"].simple_value == pytest.approx(scores[1]["AJ"])
    assert values[30, "train/learning_rate"].simple_value == pytest.approx(0.05 / 18, rel=1e-4)
    assert values[15, "validation/tracks"].image.width == 1024
    assert (25, "train/loss") in values


def test_validation_on_flow():
    frames = np.uint8([0, 2])[:, None, None, None] * np.ones((1, 8, 8, 3), np.uint8)
    flow = LabeledFlow("a", open_video(frames), np.full((8, 8, 2), 2, np.float32), np.ones((8, 8), bool))
    scores, image = Validator([flow], Protocol(task="flow"))(DenseShiftModel(), {"gain": np.float32(1)})
    assert (scores["EPE_all"], image.shape) == (pytest.approx(2 * 0.35 * 2**0.5), (8, 16, 3))


def test_second_stage_inherits_weights_and_config_and_initializes_new_layers(tmp_path, monkeypatch, caplog):
    first_model = replace(TINY_MODELS["spot"], memory_frames=0)
    first_params = make_random_params(first_model)
    save_weights(tmp_path / "weights.safetensors", first_model, first_params)
    (tmp_path / "c.toml").write_text("[run]\nsteps = 1\n[model]\nmemory_frames = 3")
    config = read_config(tmp_path / "c.toml", {"run.initial_weights": str(tmp_path)})
    assert config.model == TINY_MODELS["spot"]
    monkeypatch.setattr(
        initialization, "_init_random_params", lambda config: make_random_params(config.model, 1)
    )
    params = initialize_params(config)
    assert "newly initialized, in decoder/recall" in caplog.text
    assert params["decoder"].pop("recall")
    jax.tree.map(assert_array_equal, params, first_params)
    with pytest.raises(InputError, match=r"\[\d.*\], .*\[\d"):  # The stored and the expected shape.
        initialize_params(replace(config, model=replace(first_model, hidden=16)))


def test_run_in_a_bucket_resumes_and_loads(tmp_path, monkeypatch, toy_run):
    """gs:// URLs map to a local directory. Orbax has its own client, so it receives the local path."""

    class FakeBucket(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return str(path).replace("gs:/", str(tmp_path))

    # Once TensorFlow is imported, epath would use its client, which contacts the real service.
    monkeypatch.setattr(type(epath.Path("gs://lab")), "_backend", epath.backend.fsspec_backend)
    monkeypatch.setattr(epath.backend.fsspec_backend, "fs", lambda path: FakeBucket(auto_mkdir=True))
    monkeypatch.setattr(
        loop, "CheckpointManager", lambda directory: CheckpointManager(FakeBucket._strip_protocol(directory))
    )
    monkeypatch.setattr(locking, "LEASE_CONFIRMATION_SECONDS", 0)
    monkeypatch.setitem(MODELS, ShiftModel.name, ShiftModel)
    train_partially("gs://lab/run", 25)
    assert read_resumed_model("gs://lab/run")["name"] == ShiftModel.name
    assert read_resumed_model("gs://lab/other") == {}
    with pytest.raises(InputError, match=r"gs://lab/run holds a run with another config \(run\.seed"):
        train(replace_run(seed=1), generate_toy_batches, "gs://lab/run")
    assert str(train(TOY_CONFIG, generate_toy_batches, "gs://lab/run")) == "gs://lab/run/weights.safetensors"

    assert jaxtrack.load("gs://lab/run").params == read_tensors(toy_run)
    steps = read_logged_steps(tmp_path / "lab/run")
    assert steps == [10, 20, 25, 30, 40]
    assert {step for step, _ in iterate_tensorboard_values(tmp_path / "lab/run")} == set(steps)
    with pytest.raises(InputError, match="Can't reach gs://lab/other"):
        jaxtrack.load("gs://lab/other")
