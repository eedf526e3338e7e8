"""LPIPS (Zhang et al., 2018), version 0.1 on VGG-16. `lpips.safetensors` holds the authors' weights; see NOTICE."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from msan.errors import MsanError
from msan.metrics.vgg import VGG, VGG16, directions
from msan.sensor import fill_gaps

LAYERS = ("conv1_2", "conv2_2", "conv3_3", "conv4_3", "conv5_3")


class LPIPS:
    def __init__(self, vgg: str | None = None, device: torch.device | None = None) -> None:
        self.device = device or torch.device("cpu")
        self._vgg = VGG(vgg or VGG16).to(device)
        if len(self._vgg.convolutions) != 13:
            raise MsanError(f"LPIPS is defined on VGG-16, and {vgg} is another network.")
        weights = load_file(Path(__file__).with_name("lpips.safetensors"))
        self._weights = [weights[layer].to(device) for layer in LAYERS]

    @torch.no_grad()
    def __call__(self, first: Tensor, second: Tensor, valid: Tensor) -> float:
        """The distance between two (3, row, column) images from 0 to 1, over the `valid` (row, column) pixels."""
        images = fill_gaps(torch.stack([first, second]).float(), valid.expand(2, 3, -1, -1)).to(self.device)
        distance = 0.0
        for features, weights in zip(self._vgg(images, LAYERS), self._weights, strict=True):
            ours, theirs = directions(features)
            gaps = torch.einsum("c,chw->hw", weights, (ours - theirs) ** 2).cpu()  # MPS pools only by whole ratios
            shares = torch.nn.functional.adaptive_avg_pool2d(valid[None].float(), (len(gaps), len(gaps.T)))[0]
            distance += float((gaps * shares).sum() / shares.sum())
        return distance
