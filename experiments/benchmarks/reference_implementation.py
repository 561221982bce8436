"""Run an official PyTorch tracker on a job from `ReferenceProcess`, in an interpreter that has PyTorch.

Each tracker is imported from a checkout of its repository, and called as its own demo calls it.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from torch import Tensor

Run = Callable[[Tensor, Tensor], Tensor]
"""From a video [1, T, 3, H, W] and queries [1, N, 3] to tracks [T, N, 2], or to flow [T, H, W, 2]."""


def build_cotracker_runner(job: Any) -> Run:
    from cotracker.predictor import CoTrackerOnlinePredictor, CoTrackerPredictor

    predictor_class = CoTrackerOnlinePredictor if job.mode == "stream" else CoTrackerPredictor
    v2 = job.model == "cotracker2"
    predictor = predictor_class(job.weights, offline=job.offline, v2=v2, window_len=job.window).to(job.device)

    def track_array(video: Tensor, queries: Tensor) -> Tensor:
        return predictor(video, queries=queries, backward_tracking=bool(queries[..., 0].any()))[0][0]

    def track_stream(video: Tensor, queries: Tensor) -> Tensor:
        hop = job.window // 2
        predictor(video, is_first_step=True, queries=queries, add_support_grid=True)
        for start in range(0, video.shape[1] - hop, hop):
            tracks, _ = predictor(video[:, start : start + job.window], add_support_grid=True)
        return tracks[0]

    return track_stream if job.mode == "stream" else track_array


def build_cotracker_training_runner(job: Any) -> Run:
    """Run a forward and backward pass, with a loss on every output that the paper's loss uses."""
    from cotracker.models.build_cotracker import build_cotracker

    model = build_cotracker(job.weights, offline=False, window_len=job.window, v2=True).to(job.device).train()

    @torch.enable_grad()
    def run(video: Tensor, queries: Tensor) -> Tensor:
        model.zero_grad()
        tracks, _, (positions, visibilities, _) = model(video, queries, iters=4, is_train=True)
        estimates = [*(xy for window in positions for xy in window), *visibilities]
        torch.stack([estimate.float().abs().mean() for estimate in estimates]).sum().backward()
        return tracks[0].detach()

    return run


def build_spot_runner(job: Any) -> Run:
    if job.device == "cuda":
        import cupy

        # CuPy 13 removed `compile_with_cache`. The official splat kernel takes float32 inputs only.
        cupy.cuda.compile_with_cache = lambda source: cupy.RawModule(code=source)
        from spot.softsplat import _FunctionSoftsplat

        apply_splat = _FunctionSoftsplat.apply
        _FunctionSoftsplat.apply = lambda values, flow: apply_splat(values.float(), flow.float())
    else:
        sys.modules["spot.softsplat"] = MagicMock(FunctionSoftsplat=splat_linear)
    from inference.inference_core import InferenceCore
    from spot.models.shelf import SPOT

    network = SimpleNamespace(**json.loads(Path(job.checkout, "configs/raft_patch_4_alpha.json").read_text()))
    demo = SimpleNamespace(mem_every=1, max_mid_term_frames=4, min_mid_term_frames=3)
    vars(demo).update(infer_num_iter=16, splatting_type="linear", extrapolate=2)
    model = SPOT(network, cfg=demo).eval().to(job.device)
    model.load_state_dict(torch.load(job.weights, weights_only=True))

    def run(video: Tensor, _: Tensor) -> Tensor:
        first, *rest = (video / 127.5 - 1).unbind(1)
        core = InferenceCore(model, config=demo)
        core.set_first_frame(first)
        flows = [core.step(frame)["flow"] for frame in rest]
        return torch.cat([0 * flows[0], *flows])

    return run


def splat_linear(values: Tensor, flow: Tensor, tenMetric: Tensor, strType: str) -> Tensor:
    """Replace SPOT's CUDA splatting kernel on CPU. The caller fixes the parameter names."""
    height, width = values.shape[2:]
    weighted = (torch.cat([values, torch.ones_like(tenMetric)], 1) * tenMetric)[0].float().flatten(1).T
    x = (flow[0, 0] + torch.arange(width, device=flow.device)).flatten()
    y = (flow[0, 1] + torch.arange(height, device=flow.device)[:, None]).flatten()
    total = torch.zeros(weighted.shape, device=flow.device)
    for column, row in [(x.floor() + dx, y.floor() + dy) for dx in (0, 1) for dy in (0, 1)]:
        weight = (1 - (x - column).abs()) * (1 - (y - row).abs())
        in_bounds = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        total.index_add_(0, (row * width + column)[in_bounds].long(), (weighted * weight[:, None])[in_bounds])
    return (total[:, :-1] / total[:, -1:].where(total[:, -1:] != 0, 1)).T.reshape(values.shape)


def build_alltracker_runner(job: Any) -> Run:
    if job.device == "cpu":
        Tensor.cuda = lambda tensor: tensor
    # Mock the three containers used from torchvision, whose build must otherwise match PyTorch's.
    nn = torch.nn
    sys.modules["torchvision.ops.stochastic_depth"] = MagicMock(StochasticDepth=nn.Identity)
    sys.modules["torchvision.ops.misc"] = MagicMock(
        Permute=Permute,
        Conv2dNormActivation=lambda inputs, outputs, norm_layer, activation_layer, **options: nn.Sequential(
            nn.Conv2d(inputs, outputs, **options), norm_layer(outputs)
        ),
    )
    from nets.alltracker import Net

    model = Net(16, init_weights=False, use_basicencoder=job.tiny, no_split=job.tiny).eval().to(job.device)
    model.load_state_dict(torch.load(job.weights, weights_only=True)["model"])
    return lambda video, _: model.forward_sliding(video, iters=4)[0][0].permute(0, 2, 3, 1)


class Permute(torch.nn.Module):
    def __init__(self, axes: list[int]) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.axes)


def build_runner(job: Any, clip: np.ndarray, queries: np.ndarray) -> Callable[[int], np.ndarray]:
    """Return a function from a frame count to the result for that prefix of `clip`, kept on the device."""
    sys.path.insert(0, job.checkout)
    builders = {"spot": build_spot_runner, "alltracker": build_alltracker_runner}
    if job.mode == "train":
        run = build_cotracker_training_runner(job)
    else:
        run = builders.get(job.model, build_cotracker_runner)(job)
    frames, points = (torch.from_numpy(array)[None].to(job.device) for array in (clip, queries))
    video = frames.permute(0, 1, 4, 2, 3).float().contiguous()

    def run_prefix(frame_count: int) -> np.ndarray:
        with torch.no_grad(), torch.autocast(job.device, torch.bfloat16, enabled=job.precision == "bfloat16"):
            return run(video[:, :frame_count], points).float().cpu().numpy()

    return run_prefix


def main(directory: Path) -> None:
    job = SimpleNamespace(**json.loads((directory / "job.json").read_text()))
    with np.load(directory / "inputs.npz") as arrays:
        run_prefix = build_runner(job, arrays["clip"], arrays["queries"])
    seconds = []
    for length in job.lengths:
        start = time.perf_counter()
        prediction = run_prefix(length)
        seconds.append(time.perf_counter() - start)
    np.savez(directory / "outputs.npz", seconds=seconds, prediction=prediction)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
