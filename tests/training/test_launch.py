"""`jaxtrack.train` and the `train` command, with a toy model and data source."""

import json
import signal
from dataclasses import dataclass, replace

import pytest
from support import ShiftModel, run_command
from toy_training import TOY_CONFIG, generate_toy_batches, read_tensors

import jaxtrack
from data_pipeline.training_data import SOURCES
from jaxtrack import InputError
from jaxtrack.models import MODELS
from jaxtrack.training.config import ValidationConfig
from jaxtrack.training.loop import PreemptedError


@dataclass(frozen=True)
class ToySource:
    size: tuple[int, int] = (8, 8)
    sigterm_step: int = 0

    def batches(self, seed, first_step, indices):
        for step, batch in enumerate(generate_toy_batches(seed, first_step, indices), first_step + 1):
            if step == self.sigterm_step:
                signal.raise_signal(signal.SIGTERM)
            yield batch


@pytest.fixture
def config_path(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, ShiftModel.name, ShiftModel)
    monkeypatch.setitem(SOURCES, "toy", ToySource)
    (tmp_path / "toy.toml").write_text(
        f"""
        run = {{steps = 4, batch_size = 4}}
        model = {{name = "{ShiftModel.name}"}}
        optimiser = {{learning_rate = 0.05}}
        data = {{source = "toy"}}
        validation = {{every = 0}}
        """
    )
    return tmp_path / "toy.toml"


def test_toml_file_with_overrides_trains_like_the_equivalent_config(config_path, tmp_path, capsys):
    weights_path = jaxtrack.train(config_path, tmp_path / "toml", overrides={"run.steps": 40})
    config = replace(TOY_CONFIG, data={"source": "toy"}, validation=ValidationConfig(every=0))
    jaxtrack.train(config, tmp_path / "object")
    assert jaxtrack.load(weights_path).params == read_tensors(tmp_path / "object")
    assert read_tensors(tmp_path / "toml")["gain"] == pytest.approx(0.5, abs=0.06)
    assert json.loads((tmp_path / "toml/config.json").read_text())["data"]["size"] == [8, 8]
    assert capsys.readouterr().out == ""


def test_sigterm_raises_after_saving_and_restores_the_handler(config_path, tmp_path):
    previous_handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(PreemptedError) as raised:
        jaxtrack.train(config_path, tmp_path / "run", overrides={"data.sigterm_step": 2})
    assert raised.value.step == 2
    assert (tmp_path / "run/checkpoints/2").is_dir()
    assert signal.getsignal(signal.SIGTERM) == previous_handler


def test_command_exits_with_143_on_sigterm_and_then_resumes(config_path, tmp_path, capsys):
    command = f"train {config_path} --out {tmp_path / 'run'} --set data.sigterm_step=2"
    assert run_command(command) == 143
    assert capsys.readouterr().out.startswith("stopped and saved at step 2:")
    assert run_command(command) == 0
    assert capsys.readouterr().out == f"resuming from step 2\nwrote {tmp_path}/run/weights.safetensors\n"


def test_invalid_arguments_are_rejected(config_path, tmp_path):
    with pytest.raises(InputError, match="overrides require a TOML path"):
        jaxtrack.train(TOY_CONFIG, tmp_path, overrides={"run.steps": 1})
    with pytest.raises(InputError, match="is not a directory"):
        jaxtrack.train(config_path, config_path)
