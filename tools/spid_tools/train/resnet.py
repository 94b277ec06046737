"""The part of ResNet-18 that the APG and the face embedder share."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

BACKBONE = "timm/resnet18.a1_in1k"


def normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """A convolution and its batch normalisation."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = normed(inputs, inner, 3, outputs // inputs)
        self.conv2, self.bn2 = normed(inner, outputs, 3)
        self.downsample = normed(inputs, outputs, 1, 2) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu_(self.bn2(self.conv2(functional.relu_(self.bn1(self.conv1(x))))) + self.downsample(x))


class Trunk(nn.Module):
    """The stem and the first three stages, with the parameter names that published weights use.

    `inner` has the channels between the two convolutions of a block, for each stage.
    """

    def __init__(self, inner: tuple[int, int, int] = (64, 128, 256)) -> None:
        super().__init__()
        self.conv1, self.bn1 = normed(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(inputs, width, outputs), _Block(outputs, width, outputs))
            for inputs, width, outputs in zip((64, 64, 128), inner, (64, 128, 256), strict=True)
        )

    def load_backbone(self) -> None:
        """Start from the ImageNet weights of `BACKBONE`. A narrower block keeps the channels that add most to it."""
        weights = load_file(hf_hub_download(BACKBONE, "model.safetensors"))
        for name, block in self.named_modules():
            if isinstance(block, _Block):
                scale, outgoing = weights[f"{name}.bn1.weight"], weights[f"{name}.conv2.weight"]
                worth = (scale.abs() + weights[f"{name}.bn1.bias"]) * outgoing.square().sum((0, 2, 3)).sqrt()
                kept = worth.topk(len(block.get_parameter("bn1.bias"))).indices
                weights[f"{name}.conv2.weight"] = outgoing[:, kept]
                for key in ("conv1.weight", "bn1.weight", "bn1.bias", "bn1.running_mean", "bn1.running_var"):
                    weights[f"{name}.{key}"] = weights[f"{name}.{key}"][kept]
        self.load_state_dict(weights, strict=False)

    def stem(self, picture: Tensor) -> Tensor:
        """The features of an RGB picture from 0 to 1, at a quarter of its size."""
        return functional.max_pool2d(functional.relu_(self.bn1(self.conv1((picture - 0.45) / 0.225))), 3, 2, 1)
