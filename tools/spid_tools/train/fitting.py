"""The optimisation loop that every network shares: schedule, precision, progress, checkpoints and `torchrun`."""

import io
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import structlog
import torch
from torch import Tensor, distributed, nn

from spid.core.arrays import Floats
from spid.core.errors import InputError
from spid.core.files import write_whole
from spid.core.progress import progress

RANK = int(os.environ.get("RANK", 0))
DEVICE = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
_HAS_BFLOAT16 = DEVICE.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
_WARM_UP_STEPS, _WARM_UP_SHARE = 150, 0.1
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


@contextmanager
def teamwork() -> Iterator[None]:
    """Under `torchrun`, join the other processes. Each then draws its own batches, and gradients are averaged."""
    if not distributed.is_torchelastic_launched():
        yield
        return
    if DEVICE.type == "cuda":
        torch.cuda.set_device(DEVICE)
    distributed.init_process_group("nccl" if DEVICE.type == "cuda" else "gloo")
    yield
    distributed.barrier()
    distributed.destroy_process_group()
    time.sleep(1)  # Gloo's threads can outlive this, and abort the process if they free a tensor while Python exits


def _average_gradients(model: nn.Module) -> None:
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    distributed.all_reduce(total := torch.cat([gradient.reshape(-1) for gradient in gradients]))
    for gradient, part in zip(gradients, total.split([gradient.numel() for gradient in gradients]), strict=True):
        gradient.copy_(part.view(gradient.shape) / distributed.get_world_size())


def _resume(model: nn.Module, optimiser: torch.optim.Optimizer, checkpoint: Path) -> int:
    """Load the checkpoint, if there is one, and give its step. Only the first process needs to hold the file."""
    shared = [checkpoint.read_bytes() if RANK == 0 and checkpoint.exists() else b""]
    if distributed.is_initialized():
        distributed.broadcast_object_list(shared)
        for value in model.state_dict().values():
            distributed.broadcast(dense := value.contiguous(), 0)
            value.copy_(dense)
    if not shared[0]:
        return 0
    try:
        state = torch.load(io.BytesIO(shared[0]), DEVICE, weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
    except Exception:  # PyTorch's errors share no base class
        raise InputError(f"{checkpoint} is damaged or is another network's; delete it, or change --work") from None
    return int(state["step"])


def fit(
    model: nn.Module,
    make_lesson: Callable[[np.random.Generator], Lesson],
    checkpoint: Path,
    *,
    steps: int,
    rate: float,
    seed: int,
    halve_every: int | None = None,
    separately: bool = False,
) -> None:
    """Train up to step `steps`, going on from `checkpoint` if it exists, and leave the model ready to use.

    Args:
        halve_every: Use plain Adam and halve its rate at this interval, in place of AdamW with a warm-up and a decay.
        separately: Each loss moves only the child of `model` that has its name.
    """
    model.to(DEVICE, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    torch.backends.cudnn.benchmark = True
    betas, decay = ((0.9, 0.999), 0.0) if halve_every else ((0.9, 0.98), 0.02)
    optimiser = torch.optim.AdamW(model.parameters(), rate, betas, weight_decay=decay, fused=True)
    done = _resume(model, optimiser, checkpoint)
    lesson = make_lesson(np.random.default_rng([seed, done, RANK])) if done < steps else dict
    history = defaultdict(list)
    saved, warm_up = time.monotonic(), min(_WARM_UP_STEPS, _WARM_UP_SHARE * steps)
    for step in progress(range(done + 1, steps + 1), f"Training {checkpoint.stem}"):
        share = min(1, step / warm_up, (steps + 1 - step) / (_DECAY_SHARE * steps))
        optimiser.param_groups[0]["lr"] = rate * (0.5 ** ((step - 1) // halve_every) if halve_every else share)
        losses = lesson()
        optimiser.zero_grad()
        if separately:
            for name, loss in losses.items():
                loss.backward(inputs=list(model.get_submodule(name).parameters()), retain_graph=True)
        else:
            torch.autograd.backward(list(losses.values()))
        if distributed.is_initialized():
            _average_gradients(model)
        if nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            optimiser.step()
        for name, loss in losses.items():
            history[name].append(loss.item())
        if RANK == 0 and (step == steps or time.monotonic() - saved > _CHECKPOINT_S):
            buffer = io.BytesIO()
            torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": step}, buffer)
            write_whole(checkpoint, buffer.getvalue())
            means = {name: float(f"{np.mean(values):.4g}") for name, values in history.items()}
            log.info("checkpoint", part=checkpoint.stem, step=step, of=steps, **means)
            history.clear()
            saved = time.monotonic()
    model.eval()
