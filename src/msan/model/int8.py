"""A generator's features in 8-bit integers, which a CPU with VNNI convolves twice as fast as bfloat16.

One step cannot serve both dark water and bright cloud. But a generator without biases scales with its input, so that is
divided by its local amplitude first, and the features are multiplied by it afterwards. The steps can then be fixed, and
a result does not depend on its tile.
"""

import copy
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from msan.model.generator import Generator, ResidualBlock
from msan.sensor import Sensor, smooth

# From a wider window, a bright shore would set the step for water that `limits.significance` does not guard.
AMPLITUDE_RADIUS, AMPLITUDE_SIGMA = 4, 4.0
ZERO, MOST = 128, 127  # oneDNN takes unsigned bytes
RANGE = 6.5  # of a byte, in fourth roots of a feature's fourth moment: wider rounds too much, and narrower clips
MIN_SCALE = 3  # at x2 its errors count twice as much
MAX_ERROR = 0.15  # of the probe's features
PROBE_SIDE = 48
# Each one's blur, aliasing, sharpening and noise.
PROBE_SENSORS = (0.3, 0.5, 0, 0.01), (0, 0, 0, 0.02), (0, 0, 0, 0.2), (0.45, 0.5, 0, 0.03)


class Quantised(NamedTuple):
    """Stands for `(codes - zero) * steps`."""

    codes: Tensor
    steps: Tensor  # one for each channel
    zero: int = ZERO


class Int8Features:
    """`Generator.features`, through a copy of its modules whose convolutions are replaced."""

    def __init__(self, generator: Generator, probe: Tensor) -> None:
        """`probe` is a batch of first features like those to come."""
        twin = copy.deepcopy(generator)
        steps = _steps(twin, probe)
        self.first_steps, self.fuse = _step_of(probe), _Convolution(twin.fuse.weight)
        self.efems: list[Any] = list(twin.efems)
        for efem in self.efems:
            efem.transition = _Merge(efem.transition.weight, steps[efem.transition])
            for n, (merge, block) in enumerate(zip(efem.merges, efem.blocks, strict=True)):
                # A block adds to its input in place, so the first needs a copy too.
                weight = merge.weight if n else torch.eye(probe.shape[1])[..., None, None]
                efem.merges[n], efem.blocks[n] = _Merge(weight, steps[block]), _Block(block, steps[block.first])

    @classmethod
    def unless_lossy(cls, generator: Generator, probe: Tensor) -> Self | None:
        """Errors add up with depth, so a large generator may not bear them."""
        probe = probe.contiguous(memory_format=torch.channels_last)
        quantised, exact = cls(generator, probe), generator.features(probe)
        try:
            error = (quantised(probe.clone()) - exact).norm()
        except (AttributeError, RuntimeError):  # PyTorch has these kernels for its compiler, and does not promise them
            return None
        return quantised if error < MAX_ERROR * exact.norm() else None

    def __call__(self, first: Tensor) -> Tensor:
        """In place."""
        signed = (first * (1 / self.first_steps).to(first)[:, None, None]).round_().clamp_(-MOST, MOST).to(torch.int8)
        outputs = [Quantised(signed.view(torch.uint8).add_(ZERO), self.first_steps)]
        for efem in self.efems:
            outputs.append(efem(*outputs))
        return self.fuse.added(outputs[-1], Quantised(first, torch.ones_like(self.first_steps), 0)).codes


def levelled(inputs: Tensor, generator: Generator, bands: int) -> tuple[Tensor, Tensor]:
    """The inputs over their local amplitude, and that. The last `bands` are constant: the whole scene's noise."""
    importance = generator.head.weight.square().sum((0, 2, 3))[:, None, None]
    energies = inputs.square().mul_(importance)
    detail, noise = (part.sum(1, True).clamp_(1e-30, 1e30) for part in (energies[:, :-bands], energies[:, -bands:]))
    detail = smooth(detail, 2 * AMPLITUDE_RADIUS + 1, AMPLITUDE_SIGMA)
    # It counts for no more than the detail, which its rounding errors would swamp on very faint ground.
    kept = (detail / noise).clamp_(max=1)
    amplitude = detail.addcmul(kept, noise).sqrt_()
    inputs = inputs / amplitude
    inputs[:, -bands:] *= kept.sqrt_()
    return inputs, amplitude


def probe(bands: int) -> tuple[Tensor, Sensor]:
    """Images to set the steps by, with their sensors. As in real ones, detail is sparse and the bands share it."""
    settings = torch.tensor(PROBE_SENSORS).T[..., None].expand(-1, -1, bands)
    shape, seeded = (len(PROBE_SENSORS), 1 + bands, PROBE_SIDE, PROBE_SIDE), torch.Generator().manual_seed(0)
    specks = smooth(torch.randn(shape, generator=seeded) ** 3, 5, 0.8)
    return specks[:, :1] + 0.4 * specks[:, 1:], Sensor(3, *settings)


class _Convolution:
    """With oneDNN's kernels, which round and clip as they store. It always serves the same steps."""

    def __init__(self, weight: Tensor, padding: int = 1) -> None:
        self.weight, self.padding = weight.detach(), [padding] * 2
        self._packed: tuple[Tensor, ...] = ()

    def __call__(self, source: Quantised, steps: Tensor, zero: int = ZERO, dilation: int = 1) -> Quantised:
        operands, geometry = self._operands(source, steps), self._geometry(dilation)
        codes = torch.ops.onednn.qconv_pointwise(*operands, None, *geometry, 1.0, zero, None, "none", [], "")
        return Quantised(codes, steps, zero)

    def added(self, source: Quantised, total: Quantised) -> Quantised:
        """To `total`, in place. That may hold floats."""
        operands = *self._operands(source, total.steps), total.codes, None, *self._geometry()
        stored = 1.0, total.zero, total.codes.dtype if total.codes.is_floating_point() else None
        codes = torch.ops.onednn.qconv2d_pointwise.binary(
            *operands, *stored, 1.0, total.zero, "sum", None, None, [], None
        )
        return total._replace(codes=codes)

    def _geometry(self, dilation: int = 1) -> tuple[Any, ...]:
        """Stride, padding, dilation and groups."""
        return [1, 1], self.padding, [dilation, 1], 1

    def _operands(self, source: Quantised, steps: Tensor) -> tuple[Any, ...]:
        """The weights take in the steps of both sides, so oneDNN's own scales are all 1."""
        if not self._packed:
            weight = self.weight * source.steps.view(-1, len(steps)).T[..., None] / steps[:, None, None, None]
            scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-20) / MOST
            codes = (weight / scales[:, None, None, None]).round().to(torch.int8).contiguous()
            packed = torch.ops.onednn.qconv_prepack(
                codes, scales, 1.0, source.zero, *self._geometry(), source.codes.shape
            )
            self._packed = packed, scales, torch.zeros_like(scales, dtype=torch.int64)
        return source.codes, 1.0, source.zero, *self._packed


class _Merge(nn.Module):
    """Its parts lie one above another, and a dilated kernel has a row for each. Interleaving them would take longer."""

    def __init__(self, weight: Tensor, steps: Tensor) -> None:
        super().__init__()
        self.convolution = _Convolution(weight[..., 0].unflatten(1, (-1, len(steps))).transpose(1, 2), padding=0)
        self.steps = steps

    def forward(self, *parts: Quantised) -> Quantised:
        codes = torch.cat([part.codes.movedim(1, -1) for part in parts], 1).movedim(-1, 1)
        stacked = Quantised(codes, torch.stack([part.steps for part in parts]))
        return self.convolution(stacked, self.steps, dilation=parts[0].codes.shape[2])


class _Block(nn.Module):
    def __init__(self, block: ResidualBlock, hidden_steps: Tensor) -> None:
        super().__init__()
        self.first, self.second = _Convolution(block.first.weight), _Convolution(block.second.weight)
        self.hidden_steps = hidden_steps

    def forward(self, features: Quantised) -> Quantised:
        # With its zero at the bottom of the range, a byte is its own ReLU.
        return self.second.added(self.first(features, self.hidden_steps / 2, zero=0), features)


def _steps(generator: Generator, probe: Tensor) -> dict[nn.Module, Tensor]:
    """For each module's outputs. A block's serve its input too, since it adds to that."""
    steps = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        steps[module] = _step_of(output.abs().maximum(inputs[0].abs()) if isinstance(module, ResidualBlock) else output)

    with ExitStack() as hooks:
        for module in generator.efems.modules():
            hooks.enter_context(module.register_forward_hook(note))
        generator.features(probe)
    return steps


def _step_of(features: Tensor) -> Tensor:
    return RANGE / MOST * features.square().square().mean((0, 2, 3)).pow(0.25).clamp(min=1e-6)
