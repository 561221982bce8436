"""Reading a training configuration from TOML files and --set."""

from dataclasses import replace

import pytest
from support import ROOT

from data_pipeline.training_data import open_source
from jaxtrack import InputError
from jaxtrack.cli.options import parse_settings
from jaxtrack.training.config import read_config

CONFIGS = ROOT / "experiments/configs"


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.toml")), ids=lambda path: path.name)
def test_committed_configs_are_valid(path):
    config = read_config(path)
    source, _ = open_source(config.data)
    assert source.frames == config.data["frames"]


def test_variant_inherits_the_keys_that_it_does_not_set():
    base = read_config(CONFIGS / "cotracker2_kubric.toml")
    variant = read_config(CONFIGS / "cotracker2/no_joint.toml")
    assert variant == replace(base, model=replace(base.model, joint=False, layers=12))


@pytest.mark.parametrize(
    ("base_name", "message"), [("c.toml", "extends itself"), ("missing.toml", "Can't read .*missing")]
)
def test_cyclic_or_missing_base_file_is_reported(tmp_path, base_name, message):
    (tmp_path / "c.toml").write_text(f"extends = '{base_name}'")
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "c.toml")


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    content = b"\xef\xbb\xbf[run]\r\nsteps = 7\r\n[optimiser]\r\nlearning_rate = 1\r\n"
    (tmp_path / "c.toml").write_bytes(content)
    config = read_config(tmp_path / "c.toml")
    assert (config.run.steps, config.optimiser.learning_rate) == (7, 1.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batchsize = 2", "did you mean 'run.batch_size'"),
        ("[optimizer]", "did you mean 'optimiser'"),
        ("batch_size = 0", "run.batch_size must be positive, got 0"),
        ("batch_size = '2'", "run.batch_size must be of type int"),
        ("batch_size = true", "run.batch_size must be of type int"),
        ("[optimiser]\nlearning_rate = nan", "must be finite"),
        ("[optimiser]\nmethod = 'AdamW'", "did you mean 'adam"),
        ("loss = 'spot_pair'", "did you mean 'spot_pairs'"),
        ("[model]\nname = 'compat'", "did you mean 'compact'"),
        ("[model]\nsize = [64]", "model.size must be a list of 2"),
        ("[model]\nhidden = 0", "model.hidden"),
        ("seed = ", "line 3"),
    ],
)
def test_invalid_entries_are_reported(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(f"[run]\nsteps = 5\n{text}\n")
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "c.toml")


def test_empty_file_is_rejected(tmp_path):
    (tmp_path / "c.toml").touch()
    with pytest.raises(InputError, match="set steps"):
        read_config(tmp_path / "c.toml")


def test_overrides_accept_common_spellings():
    arguments = [
        "run.batch-size = 2",
        "optimiser.learning_rate=.5",
        "run.rematerialise=True",
        "run.frozen=encoder",
        "data.shards={'Data/A' = 3, b = 1}",
        "validation.data=gs://Mine/x=1",
    ]
    config = read_config(CONFIGS / "cotracker2_kubric.toml", parse_settings(arguments))
    assert (config.run.batch_size, config.run.frozen) == (2, ("encoder",))
    assert config.optimiser.learning_rate == 0.5
    assert (config.data["shards"], config.validation.data) == ({"Data/A": 3, "b": 1}, "gs://Mine/x=1")


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [("steps", "run.steps"), ("optimizer.warmup", "optimiser.warmup"), ("data.frame", "data.frames")],
)
def test_misspelled_override_gets_a_suggestion(key, suggestion):
    with pytest.raises(InputError, match=f"did you mean '{suggestion}'"):
        open_source(read_config(CONFIGS / "smoke.toml", {key: 1}).data)
