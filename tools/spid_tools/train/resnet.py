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
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = normed(inputs, outputs, 3, outputs // inputs)
        self.conv2, self.bn2 = normed(outputs, outputs, 3)
        self.downsample = normed(inputs, outputs, 1, 2) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu_(self.bn2(self.conv2(functional.relu_(self.bn1(self.conv1(x))))) + self.downsample(x))


class Trunk(nn.Module):
    """The stem and the first three stages, with the parameter names that published weights use."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = normed(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(inputs, outputs), _Block(outputs, outputs))
            for inputs, outputs in ((64, 64), (64, 128), (128, 256))
        )

    def load_backbone(self) -> None:
        """Start from the ImageNet weights of `BACKBONE`."""
        self.load_state_dict(load_file(hf_hub_download(BACKBONE, "model.safetensors")), strict=False)

    def stem(self, picture: Tensor) -> Tensor:
        """The features of an RGB picture from 0 to 1, at a quarter of its size."""
        return functional.max_pool2d(functional.relu_(self.bn1(self.conv1((picture - 0.45) / 0.225))), 3, 2, 1)
