"""The face recogniser that judges privacy. It is never part of a loss, and is not shipped."""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from spid.bundles.runtime import open_session
from spid.core.arrays import Bytes, Floats
from spid.core.errors import InputError

# Eyes, nose and mouth corners in a crop 96 wide and 112 high.
_TEMPLATE = np.array([30.29 + 51.70j, 65.53 + 51.50j, 48.03 + 71.74j, 33.55 + 92.37j, 62.73 + 92.20j])
_HEIGHT, _WIDTH = 112, 96
_BOTTLENECKS = [(128, 64)] * 5 + [(256, 128)] * 7 + [(512, 128)] + [(256, 128)] * 2  # hidden and output channels
_HALVING = (0, 5, 12)
_CHECKPOINT_SUFFIXES = (".ckpt", ".pt", ".pth")


class _Unit(nn.Module):
    def __init__(self, conv: nn.Conv2d, linear: bool = False) -> None:
        super().__init__()
        self.conv, self.bn = conv, nn.BatchNorm2d(conv.out_channels)
        self.prelu = nn.Identity() if linear else nn.PReLU(conv.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.prelu(self.bn(self.conv(x)))
        return result


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, stride: int) -> None:
        super().__init__()
        units = (
            _Unit(nn.Conv2d(inputs, hidden, 1, bias=False)),
            _Unit(nn.Conv2d(hidden, hidden, 3, stride, 1, groups=hidden, bias=False)),
            _Unit(nn.Conv2d(hidden, outputs, 1, bias=False), linear=True),
        )
        self.conv = nn.Sequential(*(layer for unit in units for layer in unit.children()))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.conv(x)
        return x + result if result.shape == x.shape else result


def mobile_face_net() -> nn.Module:
    """MobileFaceNet (Chen et al. 2018), with the parameter names of the published ArcFace weights."""
    inputs = [64] + [outputs for _, outputs in _BOTTLENECKS]
    blocks = (_Bottleneck(inputs[n], *widths, 1 + (n in _HALVING)) for n, widths in enumerate(_BOTTLENECKS))
    network = nn.Sequential()
    for name, layer in {
        "conv1": _Unit(nn.Conv2d(3, 64, 3, 2, 1, bias=False)),
        "dw_conv1": _Unit(nn.Conv2d(64, 64, 3, 1, 1, groups=64, bias=False)),
        "blocks": nn.Sequential(*blocks),
        "conv2": _Unit(nn.Conv2d(128, 512, 1, bias=False)),
        "linear7": _Unit(nn.Conv2d(512, 512, (7, 6), groups=512, bias=False), linear=True),
        "linear1": _Unit(nn.Conv2d(512, 128, 1, bias=False), linear=True),
    }.items():
        network.add_module(name, layer)
    return network.eval().requires_grad_(False)


def _load_arcface(path: Path) -> nn.Module:
    network = mobile_face_net()
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    except ValueError, TypeError, RuntimeError, EOFError, BadZipFile, zlib.error:
        raise InputError(f"{path}: not MobileFaceNet's weights; see docs/evaluating.md for how to make it") from None
    return network


class Judge:
    """Embeds faces with the ArcFace weights, or with an ONNX model that takes RGB from -1 to 1, 112 pixels high."""

    def __init__(self, path: Path) -> None:
        self._embed: Callable[[Floats], Floats]
        if path.suffix in _CHECKPOINT_SUFFIXES:
            raise InputError(
                f"{path}: spid loads no PyTorch checkpoint, since one can run code; "
                "name an ONNX embedder, or the same weights as .npz (docs/evaluating.md says how to make it)"
            )
        data = path.read_bytes()
        self.checksum = zlib.crc32(data)
        if path.suffix == ".npz":
            network = _load_arcface(path)
            self._width, self._embed = _WIDTH, lambda x: network(torch.from_numpy(x)).numpy()
            return
        try:
            session = open_session(data, "cpu", 0)
            (given,) = session.get_inputs()
            self._width = {_WIDTH: _WIDTH, _HEIGHT: _HEIGHT}[given.shape[3]]
        except Exception:  # ONNX Runtime's errors share no base class
            raise InputError(f"{path}: the judge must be ONNX with one input, [n, 3, 112, 96 or 112]") from None
        self._embed = lambda x: np.stack([session.run(None, {given.name: one[None]})[0] for one in x])

    def embed(self, crops: Bytes) -> Floats:
        """Unit vectors of faces that are aligned already, `[face, y, x, channel]`."""
        margin = (self._width - crops.shape[2]) // 2
        crops = np.pad(crops, ((0, 0), (0, 0), (margin, margin), (0, 0)), "edge")
        vectors = self._embed((crops.transpose(0, 3, 1, 2) - np.float32(127.5)) / 128).reshape(len(crops), -1)
        unit: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return unit

    def __call__(self, pictures: Sequence[Bytes], landmarks: Floats) -> Floats:
        """Unit vectors, `[picture, n]`, of the face that has these five `landmarks` in every picture."""
        template, size = _TEMPLATE + (self._width - _WIDTH) / 2, (self._width, _HEIGHT)
        return self.embed(np.array([aligned(picture, landmarks, template, size) for picture in pictures]))


def aligned(
    picture: Bytes, landmarks: Floats, template: NDArray[Any] = _TEMPLATE, size: tuple[int, int] = (_WIDTH, _HEIGHT)
) -> Bytes:
    """The RGB crop that brings five `landmarks` nearest to the `template`, whose points are complex numbers."""
    turn, shift = np.linalg.lstsq(np.column_stack([template, np.ones(5)]), landmarks @ [1, 1j])[0]
    # Pillow counts from a pixel's corner, and the landmarks from its centre.
    shift += (1 - turn) * (0.5 + 0.5j)
    mapping = turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag
    image = Image.fromarray(picture).convert("RGB")
    return np.array(image.transform(size, Image.Transform.AFFINE, mapping, Image.Resampling.BILINEAR))
