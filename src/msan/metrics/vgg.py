"""Features of a pretrained VGG network, for the perceptual losses and LPIPS."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from msan.errors import MsanError, needing

VGG16 = "timm/vgg16.tv_in1k"


class VGG(nn.Module):
    """Takes RGB from 0 to 1. Gives the named convolutions' outputs, such as `conv2_2`, before activation."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source
        self.convolutions = nn.ModuleDict(_convolutions(source))
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        self.requires_grad_(False)

    def require(self, layers: Sequence[str]) -> None:
        for layer in layers:
            if layer not in self.convolutions:
                raise MsanError(
                    f"{self.source} has no layer {layer}. Choose among {', '.join(self.convolutions)} "
                    "under [vgg] in --config."
                )

    def forward(self, image: Tensor, layers: Sequence[str]) -> list[Tensor]:
        features = ((image - self.mean) / self.deviation).to(self.mean.dtype, memory_format=torch.channels_last)
        found = {}
        for name, convolution in self.convolutions.items():
            if name.endswith("_1") and name != "conv1_1":
                features = nn.functional.max_pool2d(features, 2, ceil_mode=min(features.shape[2:]) < 2)
            features = convolution(features)
            if name in layers:
                found[name] = features
                if len(found) == len(set(layers)):
                    break
            features = features.relu() if name in layers else features.relu_()
        return [found[name] for name in layers]


def directions(features: Tensor) -> Tensor:
    """Activated features, scaled to unit length at each pixel."""
    active = features.relu()
    return active * (active.square().sum(1, keepdim=True) + 1e-10).rsqrt()


def _convolutions(source: str) -> dict[str, nn.Conv2d]:
    """Layers in torchvision's numbering, where a gap of three marks a pooling."""
    remedy = (
        "Name a hub model or a VGG's .safetensors file: `weights` under [vgg] in --config to train, --vgg to evaluate."
    )
    try:
        tensors = load_file(source if Path(source).is_file() else _download(source, remedy))
    except SafetensorError as error:
        raise MsanError(f"{source} is not a safetensors file. {remedy}") from error
    numbers = sorted(int(match[1]) for key in tensors if (match := re.fullmatch(r"features\.(\d+)\.weight", key)))
    if not numbers or any(tensors[f"features.{n}.weight"].ndim != 4 for n in numbers):
        raise MsanError(f"{source} is not a VGG without batch normalisation. {remedy}")
    layers, block, depth = {}, 1, 0
    for previous, number in zip([-2, *numbers], numbers, strict=False):
        block, depth = (block + 1, 1) if number - previous == 3 else (block, depth + 1)
        state = {part: tensors[f"features.{number}.{part}"].float().clone() for part in ("weight", "bias")}
        outputs, inputs = state["weight"].shape[:2]
        layers[f"conv{block}_{depth}"] = layer = nn.Conv2d(inputs, outputs, 3, padding=1, device="meta")
        state["weight"] = state["weight"].contiguous(memory_format=torch.channels_last)
        layer.load_state_dict(state, assign=True)
    return layers


def _download(name: str, remedy: str) -> str:
    if name.endswith(".safetensors"):
        raise MsanError(f"{name} does not exist. {remedy}")
    with needing("perceptual", f"Fetching {name}"):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    try:
        cached = try_to_load_from_cache(name, "model.safetensors")
        return cached if isinstance(cached, str) else hf_hub_download(name, "model.safetensors")
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise MsanError(f"Cannot fetch {name} from the Hugging Face hub ({type(error).__name__}). {remedy}") from error
