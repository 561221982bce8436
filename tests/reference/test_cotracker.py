"""CoTracker2 and CoTracker3 against the official code, at the tolerances of its specification."""

import functools
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from official_outputs import (
    assert_close,
    capture_intermediates,
    load_reference,
    make_slots,
    needs_reference,
    run_model,
    write_seeded_checkpoint,
)

import jaxtrack
from jaxtrack.backend import BACKENDS
from jaxtrack.inference import slots as slot_table
from jaxtrack.inference.options import Options
from jaxtrack.inference.scan import scan
from jaxtrack.inference.transform import FrameTransform
from jaxtrack.layers.attention import ProxyExchange, TransformerBlock
from jaxtrack.models.cotracker2 import RefinementState
from jaxtrack.ops.coordinates import rescale
from jaxtrack.ops.elementwise import instance_norm
from jaxtrack.ops.resizing import resize_axis
from jaxtrack.ops.sampling import sample
from jaxtrack.ops.trees import frames_of

pytestmark = needs_reference
COTRACKER2, ONLINE, OFFLINE = NAMES = "cotracker2", "cotracker3_online", "cotracker3_offline"
FRAME_SIZE, MODEL_SIZE = (104, 136), (384, 512)
slow_param = functools.partial(pytest.param, marks=pytest.mark.slow)
for_every_model = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(scope="module")
def checkpoint_paths(tmp_path_factory):
    return {name: write_seeded_checkpoint(tmp_path_factory.mktemp(name), name) for name in NAMES}


@pytest.fixture(scope="module")
def trackers(checkpoint_paths):
    return {name: jaxtrack.load(path, precision="float32") for name, path in checkpoint_paths.items()}


@pytest.fixture(scope="module")
def video():
    return load_reference("video")["video"]


def check_estimates(estimates, official, case):
    assert_close(estimates.xy, official[f"{case}_tracks"], 1e-3)
    assert_close(jax.nn.sigmoid(estimates.visible_logits), official[f"{case}_visibility"], 2e-4)
    if f"{case}_confidence" in official:
        assert_close(jax.nn.sigmoid(estimates.confidence_logits), official[f"{case}_confidence"], 2e-4)


def test_embedding_tables(trackers):
    tables = {name: trackers[name].params["refiner"]["time_table"] for name in NAMES}
    for name in NAMES:
        assert_close(tables[name][:: 7 if name == OFFLINE else 1], load_reference(name)["time_emb"], 2e-5)
    for frame_count in (35, 67):
        assert_close(
            resize_axis(tables[OFFLINE], frame_count, 0, "edges")[:, ::37],
            load_reference(OFFLINE)[f"time_emb_{frame_count}"],
            2e-5,
        )
    assert_close(
        trackers[COTRACKER2].params["refiner"]["position_table"][::19, ::25],
        load_reference(COTRACKER2)["pos_emb"],
        2e-5,
    )


@for_every_model
@pytest.mark.slow
def test_encoder_stages(name, trackers, video):
    output, intermediates = capture_intermediates(
        trackers[name].model.encoder_module, trackers[name].params["encoder"], video[:1] / 127.5 - 1
    )
    stem = nn.relu(instance_norm(intermediates["stages"]["stem"]["__call__"][0]))
    keys = ["stem", "layer1", "layer2", "layer3", "layer4", "out"]
    for key, step, actual in zip(
        keys, [6, 6, 4, 3, 2, 3], [stem, *intermediates["stages"]["__call__"][0], output], strict=True
    ):
        assert_close(actual[0, ::step, ::step], load_reference(name)[f"enc_{key}"], 2e-4)


@for_every_model
@pytest.mark.slow
def test_transformer_blocks_and_output_heads(name, trackers):
    official, params, is_cotracker2 = (
        load_reference(name),
        trackers[name].params["refiner"],
        name == COTRACKER2,
    )
    refiner = trackers[name].model.refiner.bind({"params": params})
    x = np.random.RandomState(1).standard_normal((5, 6, refiner.time_embedding.shape[1])) * (
        32 if is_cotracker2 else 1
    )
    points, active = (
        refiner.embed(jnp.array(x)),
        jnp.array([True, True, not is_cotracker2, True, not is_cotracker2]),
    )
    final = jax.jit(lambda: refiner.transformer(points, jnp.ones(5, bool), active))()
    assert_close(final, official["unit_final"], 3e-5)
    heads = [refiner.update] if is_cotracker2 else [refiner.update, refiner.verdict]
    assert_close(np.concatenate([head(final) for head in heads], -1), official["unit_delta"], 1e-5)

    layers = params["transformer"]
    tokens = jnp.concatenate([points, layers["proxies"][:, None].repeat(6, 1)])
    tokens, _ = capture_intermediates(TransformerBlock(8, "float32"), layers["time0"], tokens)
    assert_close(tokens[:7], official["unit_time0"], 1e-5)
    frames = jnp.split(tokens.swapaxes(0, 1), [5], 1)
    _, intermediates = capture_intermediates(
        ProxyExchange(8, "float32"), layers["tracks0"], *frames, active, active, jnp.ones(64, bool)
    )
    for step, count in (("gather", 2), ("mix", 2), ("scatter", 5)):
        assert_close(
            intermediates[step]["__call__"][0].swapaxes(0, 1)[:count], official[f"unit_{step}0"], 1e-5
        )

    rng = np.random.RandomState(2)
    if is_cotracker2:
        assert_close(
            refiner.compute_feature_delta(jnp.array(rng.standard_normal((8, 128)) / 16)),
            official["unit_feature_update"],
            1e-5,
        )
    else:
        assert_close(
            refiner.correlation(jnp.array(rng.uniform(-1, 1, (8, 2401)))), official["unit_corr_mlp"], 1e-5
        )


@for_every_model
def test_model_outputs_at_each_iteration(name, trackers, video):
    official, tracker = load_reference(name), trackers[name]
    estimates = run_model(
        tracker.model, tracker.params, video[: len(official["bare_tracks"])], official["bare_queries"]
    )
    check_estimates(estimates, official, "bare")
    for window, iterates in enumerate(estimates.trace.xy):
        expected = official[f"bare_iterates_w{window}"]
        assert_close(iterates[:, : expected.shape[1]], expected, 1e-3)


@for_every_model
@pytest.mark.slow
def test_transformer_input_tokens(name, trackers, video, monkeypatch):
    monkeypatch.setitem(BACKENDS, "cpu", replace(BACKENDS["cpu"], block_elements=1 << 24))
    official, params, model = load_reference(name), trackers[name].params, trackers[name].model.for_clip(35)
    queries = make_slots(official["bare_queries"])

    def compute_first_two_tokens(refiner, pyramid, window):
        if name == COTRACKER2:
            estimate = RefinementState(window.cells, window.query_features[:, None].repeat(8, 1), None)
            constants = (
                window.is_new_frame,
                window.logits,
                sample(refiner.position_embedding, window.cells[:, 0]),
            )
            states = estimate, refiner.refine(estimate, pyramid, window, constants)
            return [
                refiner.build_tokens(pyramid, state.cells, state.features, *constants) for state in states
            ]
        states = (window.cells, window.logits), refiner.refine((window.cells, window.logits), pyramid, window)
        return [refiner.build_tokens(pyramid, window.query_features, *state) for state in states]

    @jax.jit
    def compute_all_tokens(params, frames):
        def compute_window_tokens(state, features, queries):
            window = model.init_window(state, features, queries)
            return model.refiner.apply(
                {"params": params["refiner"]}, features, window, method=compute_first_two_tokens
            )

        features = model.encode(params, frames)
        state, first_window = model.start(params, features, 13), frames_of(features, slice(model.window))
        all_tokens = compute_window_tokens(state, first_window, queries)
        if name != OFFLINE:
            state, _ = model.step(params, state, first_window, queries)
            later_queries = queries._replace(frame=queries.frame - model.hop)
            all_tokens += compute_window_tokens(
                state, frames_of(features, slice(model.hop, None)), later_queries
            )[:1]
        return all_tokens

    step, tolerance = {COTRACKER2: (3, 5e-2), ONLINE: (6, 2e-4), OFFLINE: (12, 2e-4)}[name]
    for key, actual in zip(
        ["w0_i0", "w0_i1", "w1_i0"],
        compute_all_tokens(params, video[: model.window + model.hop]),
        strict=False,
    ):
        assert_close(actual[::3, 1::step], official[f"bare_tokens_{key}"], tolerance)


@pytest.mark.parametrize(
    ("name", "case"),
    [
        (COTRACKER2, "n64"),
        slow_param(COTRACKER2, "late"),
        slow_param(COTRACKER2, "v21"),
        slow_param(OFFLINE, "long"),
    ],
)
def test_edge_cases(name, case, trackers, video, tmp_path):
    official, tracker = load_reference(name), trackers[name]
    if case == "v21":
        tracker = jaxtrack.load(
            write_seeded_checkpoint(tmp_path, COTRACKER2, window_frames=16), precision="float32"
        )
    frames = np.concatenate([video, video[33:1:-1]])[: len(official[f"{case}_tracks"])]
    check_estimates(
        run_model(replace(tracker.model, iterations=2), tracker.params, frames, official[f"{case}_queries"]),
        official,
        case,
    )


@for_every_model
def test_resized_frames_and_support_points(name, trackers, video):
    transform, official = (
        FrameTransform(FRAME_SIZE, MODEL_SIZE, trackers[name].model.resampling),
        load_reference(name),
    )
    assert_close(transform.resize(video[0])[::13, ::17], official["pred_resized"], 5e-3)
    grid = trackers[name].options.create_support_points(trackers[name].model, MODEL_SIZE).grid
    xy = np.concatenate([transform.to_model(official["pred_queries"][:, 1:]), grid])
    assert_close(xy, official["pred_model_queries"][:, 1:], 5e-3)


@jax.jit(static_argnums=0)
def scan_with_scores(model, params, state, features, queries):
    state, estimates = scan(model, params, state, features, queries)
    visible, score = model.visible(estimates), model.compute_score(estimates)
    return state, slot_table.pack_windows(estimates.xy, visible, score)


@pytest.fixture
def scores_as_confidence(monkeypatch):
    monkeypatch.setattr(slot_table, "_scan", scan_with_scores)


def make_official_grid(side, frame, model):
    grid = Options(support_grid=side).create_support_points(model, MODEL_SIZE).grid
    return grid, np.insert(rescale(grid, MODEL_SIZE, FRAME_SIZE, "corners"), 0, frame, axis=1)


def check_predictions(xy, visible, score, official, case, threshold, where=...):
    assert_close(xy[where], official[f"{case}_tracks"][where], 1e-3)
    assert_close(score[where], official[f"{case}_score"][where], 2e-4)
    is_unambiguous = abs(official[f"{case}_score"] - threshold) > 2e-4
    assert ((visible == official[f"{case}_visible"]) | ~is_unambiguous)[where].all()


@pytest.mark.usefixtures("scores_as_confidence")
@pytest.mark.parametrize(
    ("name", "case"),
    [
        (COTRACKER2, "back"),
        slow_param(ONLINE, "back"),
        (OFFLINE, "back"),
        *(slow_param(name, "pred") for name in NAMES),
        slow_param(COTRACKER2, "grid"),
        slow_param(OFFLINE, "grid"),
        slow_param(OFFLINE, "mask"),
    ],
)
def test_the_whole_video_predictor(name, case, trackers, video):
    official, model = load_reference(name), trackers[name].model
    queries = official["pred_queries"]
    if case == "grid":
        queries = make_official_grid(3, 2, model)[1]
    if case == "mask":
        grid, queries = make_official_grid(7, 0, model)
        column, row = (np.rint(grid) * FRAME_SIZE[::-1] // MODEL_SIZE[::-1]).astype(int).T
        queries = queries[official["mask_input"][row, column] > 0]
    # "back" is the default. Without a backward pass, the official code keeps whatever precedes a query.
    options = {"backward": False, "overwrite_query": False} if case != "back" else {}
    options |= {"support_grid": 0} if case == "grid" else {}
    tracker = jaxtrack.Tracker(model, trackers[name].params, **options)
    tracks = tracker.track(video[: len(official[f"{case}_tracks"])], queries)
    on_query = np.arange(len(tracks.xy))[:, None] == queries[:, 0].astype(int)
    check_predictions(tracks.xy, tracks.visible, tracks.confidence, official, case, 0.9, ~on_query)
    if case == "back":
        assert_close(tracks.xy, official["back_tracks"], 1e-3)
    else:
        assert_close(tracks.confidence, official[f"{case}_score"], 2e-4)


@pytest.mark.usefixtures("scores_as_confidence")
@pytest.mark.parametrize(
    ("name", "case"),
    [slow_param(COTRACKER2, "stream"), (ONLINE, "stream"), slow_param(ONLINE, "stream_grid")],
)
def test_the_streaming_predictor(name, case, checkpoint_paths, video):
    official, frames = load_reference(name), video[: len(load_reference(name)["stream_tracks"])]
    tracker = jaxtrack.load(
        checkpoint_paths[name],
        precision="float32",
        support_grid=6 if case == "stream" else 0,
        visible_score="product",
        visible_threshold=0.6,
        overwrite_query=False,
    )

    def run_stream(frames):
        stream = tracker.stream(
            official["pred_queries"] if case == "stream" else make_official_grid(3, 2, tracker.model)[1]
        )
        results = [*map(stream.push, frames), stream.close()]
        return [
            np.concatenate([getattr(result, key) for result in results])
            for key in ("xy", "visible", "confidence")
        ]

    check_predictions(*run_stream(frames), official, case, 0.6)
    if case == "stream":
        assert_close(run_stream(frames[: tracker.model.window])[0], official["stream_first_tracks"], 1e-3)


@pytest.mark.parametrize(
    ("name", "max_mean_error", "max_error"), [(COTRACKER2, 0.06, 0.23), (OFFLINE, 0.04, 0.16)]
)
@pytest.mark.slow
def test_bfloat16_error_is_no_larger_than_in_the_official_code(
    name, max_mean_error, max_error, trackers, video
):
    official, tracker = load_reference(name), trackers[name]
    model, frames = replace(tracker.model, precision="bfloat16"), video[: len(official["bare_tracks"])]
    error = abs(
        run_model(model, tracker.params, frames, official["bare_queries"]).xy - official["bare_tracks"]
    )
    assert 1e-4 < error.mean() < max_mean_error
    assert error.max() < max_error
