"""The papers' tables, and the command that runs them."""

import json
import re
import runpy
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from markers import needs_tensorflow
from support import ROOT, run_command

from data_pipeline.slide import slide, slide_truth
from jaxtrack.evaluation.protocols import PROTOCOLS
from jaxtrack.inference.loading import split_settings
from jaxtrack.io.video.writer import write_video
from jaxtrack.training.config import read_config

SCRIPT = runpy.run_path(ROOT / "experiments/reproduce.py")
PAPERS = sorted(ROOT.glob("experiments/papers/*.toml"))


@pytest.mark.parametrize("path", PAPERS, ids=lambda path: path.stem)
def test_table_rows_are_valid_and_distinct(path):
    paper, tables = SCRIPT["read_paper"](path, [])
    for rows in tables.values():
        setups = set()
        for row in rows:
            config = read_config(path.parent / row.config)
            for name in row.paper:
                protocol = PROTOCOLS[paper.benchmarks[name]["protocol"]]
                model, options = split_settings(
                    config.model, {**protocol.settings, **paper.settings, **row.settings}
                )
            setups.add(json.dumps([asdict(model), options, config.data]))
        assert len(setups) == len(rows)


def test_a_cell_counts_the_seeds_that_have_a_score():
    assert SCRIPT["format_cell"]([1.0, None, 3.0], 2.5) == "2.00 ± 1.41 of 2 (2.5)"
    assert SCRIPT["format_cell"]([None], float("nan")) == "none (none)"


@pytest.mark.slow
@needs_tensorflow
def test_a_table_of_the_paper_at_smoke_size(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    labels = {
        "points": (slide_truth([[0, 20, 20]], 6).swapaxes(0, 1) + 0.5) / (128, 96),
        "occluded": [[0] * 6],
    }
    write_video("data/tapvid_davis/tapvid_davis.pkl/video.mp4", slide(6))
    np.savez("data/tapvid_davis/tapvid_davis.pkl/labels.npz", **labels)
    assert run_command("shards data/tapvid_davis/tapvid_davis.pkl data/movi_f") == 0
    overrides = (
        "run.steps=2 run.batch_size=1 validation.every=0 data.size=[32,32] data.points=4 model.size=[32,32]"
    )
    overrides += (
        " model.layers=1 model.width=16 model.channels=8 model.encoder_widths=[8,8,8,8] model.iterations=1"
    )
    SCRIPT["main"](
        ROOT / "experiments/papers/cotracker.toml",
        Path("runs"),
        table_names=["5"],
        seed_count=2,
        settings=overrides.split(),
    )
    table = capsys.readouterr().out
    assert re.search(r"\| not unrolled \| [\d.]+ ± [\d.]+ \(44\.6\) \|", table)
    scores = [json.loads(path.read_text()) for path in Path("runs").glob("configs-*/seed*/scores/*.json")]
    assert len({score["weights_sha256"] for score in scores}) == 2
    assert f"{np.mean([score['delta_avg'] for score in scores]):.2f} ± " in table.splitlines()[-1]
