"""The optimisation loop that every network shares: schedule, precision, progress, checkpoints and resuming."""

import io
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import structlog
import torch
from torch import Tensor, nn

from spid.arrays import Floats
from spid.files import write_whole
from spid.progress import progress

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_HAS_BFLOAT16 = DEVICE.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
_WARM_UP_STEPS = 150
_DECAY_SHARE = 0.5
_CHECKPOINT_S = 120

log = structlog.get_logger()

Lesson = Callable[[], dict[str, Tensor]]
"""Runs the networks on a fresh batch, and gives the losses by name."""


def tensor(array: Floats) -> Tensor:
    """A batch of maps on the training device, channels last."""
    return torch.from_numpy(array.astype(np.float32)).to(DEVICE, memory_format=torch.channels_last)


def autocast() -> torch.autocast:
    """Mixed precision for a forward pass, on hardware where that is faster."""
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=_HAS_BFLOAT16)


def restore(model: nn.Module, checkpoint: Path) -> None:
    """Load the weights of a checkpoint."""
    model.load_state_dict(torch.load(checkpoint, DEVICE, weights_only=True)["model"])


def fit(
    model: nn.Module,
    make_lesson: Callable[[np.random.Generator], Lesson],
    checkpoint: Path,
    *,
    steps: int,
    rate: float,
    seed: int,
) -> None:
    """Train up to step `steps`, going on from `checkpoint` if it exists."""
    model.to(DEVICE, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(model.parameters(), rate, betas=(0.9, 0.98), weight_decay=0.02, fused=True)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, DEVICE, weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["step"]
    if done >= steps:
        return
    lesson = make_lesson(np.random.default_rng([seed, done]))
    history = defaultdict(list)
    saved = time.monotonic()
    for step in progress(range(done + 1, steps + 1), f"Training {checkpoint.stem}"):
        for group in optimiser.param_groups:
            group["lr"] = rate * min(1, step / _WARM_UP_STEPS, (steps + 1 - step) / (_DECAY_SHARE * steps))
        losses = lesson()
        optimiser.zero_grad()
        torch.autograd.backward(list(losses.values()))
        if nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            optimiser.step()
        for name, loss in losses.items():
            history[name].append(loss.item())
        if step == steps or time.monotonic() - saved > _CHECKPOINT_S:
            buffer = io.BytesIO()
            torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": step}, buffer)
            write_whole(checkpoint, buffer.getvalue())
            means = {name: round(float(np.mean(values)), 4) for name, values in history.items()}
            log.info("checkpoint", part=checkpoint.stem, step=step, **means)
            history.clear()
            saved = time.monotonic()
