"""The sensor model `y = A x + noise`, and the consistency step built on its pseudo-inverse."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from msan.sensor import filters

SCALES = (2, 3, 4)

EQUALISER_REACH = 3
FREQUENCIES = (torch.arange(32) + 0.5) / 64  # cycles per coarse pixel, up to Nyquist


@dataclass(frozen=True)
class Sensor:
    """`A`: a Gaussian blur, then an antialiased bicubic reduction by `scale`.

    `blur` and `noise` are (image, band) tensors, or broadcast to that. Blur is a sigma in coarse pixels.
    Below zero it stands for an aliased sensor: the kernel narrows, to a point sample at -1.
    Noise is a standard deviation in units of the band's contrast (see `contrast_of`).
    """

    scale: int
    blur: Tensor
    noise: Tensor

    @classmethod
    def uniform(cls, scale: int, blur: float = 0, noise: float = 0, device: torch.device | None = None) -> "Sensor":
        """The same sensor for every image and band. By default, plain bicubic reduction."""
        return cls(scale, torch.tensor([[float(blur)]], device=device), torch.tensor([[float(noise)]], device=device))

    @cached_property
    def reach(self) -> int:
        """How many coarse pixels a side `A` reads at most."""
        return int(self._reaches.max())

    @cached_property
    def _reaches(self) -> Tensor:
        """Each band's filters are cut to its own reach, so that they do not depend on the company it is in."""
        return 2 + (2.5 * self.blur[..., None] - 0.6).ceil().clamp(min=0)

    @property
    def halo(self) -> int:
        """What `equalise` before a network and `make_consistent` after it add to its halo."""
        return EQUALISER_REACH + 2 * self.reach + (3 * self.reach - 2)

    @cached_property
    def taps(self) -> Tensor:
        where = filters.offsets(self.scale, self.reach).to(self.blur)
        blur = self.blur[..., None]
        shifts = where - where[len(where) // 2]
        taps = filters.gaussian(shifts, blur.clamp(min=1e-3)) @ filters.cubic(where - shifts[:, None])
        taps = taps * (where.abs() < self._reaches + 0.5)
        point = (1 - where.abs() * self.scale).clamp(min=0)
        return torch.lerp(taps / taps.sum(-1, keepdim=True), point, (-blur).clamp(min=0))

    def reduce(self, fine: Tensor) -> Tensor:
        """`A x`. The sides of `fine` are multiples of the scale."""
        return filters.reduce(fine, self.taps, self.scale)

    def make_consistent(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """`x + A'(A A' + r)^-1 (y - A x)`: the image nearest `fine` that explains `coarse`, up to the noise."""
        mismatch = filters.convolve(coarse - self.reduce(fine), self._inverse)
        return filters.enlarge(mismatch, self.taps * self.scale, self.scale).add_(fine)

    def equalise(self, coarse: Tensor) -> Tensor:
        """Roughly what a sensor without blur would have recorded, so a network sees one kind of input."""
        return filters.convolve(coarse, self._equaliser)

    def transfer(self, frequencies: Tensor) -> Tensor:
        """The modulation transfer at each frequency, given in cycles per coarse pixel."""
        phases = 2 * math.pi * filters.offsets(self.scale, self.reach)[:, None] * frequencies
        return self.taps @ phases.cos().to(self.taps)

    @cached_property
    def _power(self) -> Tensor:
        """The spectrum of `A A'`: the power of all fine frequencies that alias to each coarse one."""
        along_axis = torch.stack([self.transfer(FREQUENCIES + k) for k in range(self.scale)]).square().sum(0)
        return along_axis[..., :, None] * along_axis[..., None, :]

    @property
    def _regularised_power(self) -> Tensor:
        # Trust the kernel less where much blur would amplify its errors, and near a point sample, which may lie
        # anywhere in its pixel.
        floor = 1e-4 + 4e-3 * self.blur**2 + 3 * (-0.4 - self.blur).clamp(min=0) ** 2
        return self._power + (floor + 3 * self.noise**2)[..., None, None]

    @cached_property
    def _inverse(self) -> Tensor:
        return _kernel(1 / self._regularised_power, 3 * self.reach - 2, 3 * self._reaches - 2)

    @cached_property
    def _equaliser(self) -> Tensor:
        unblurred = Sensor.uniform(self.scale, device=self.blur.device)._power
        return _kernel((unblurred * self._power).sqrt() / self._regularised_power, EQUALISER_REACH, EQUALISER_REACH)


def _kernel(spectrum: Tensor, radius: int, reach: Tensor | int) -> Tensor:
    """The symmetric filter with this spectrum, zero beyond `reach` pixels a side, that leaves brightness alone."""
    lags = torch.arange(-radius, radius + 1).to(spectrum)
    inside = lags.abs() <= reach
    waves = torch.cos(2 * math.pi * lags[:, None] * FREQUENCIES.to(spectrum)) * inside[..., None]
    kernel = waves @ spectrum @ waves.mT / len(FREQUENCIES) ** 2
    # Scaling would spread the error of the cut over all frequencies. A smooth bump mends only the lowest.
    bump = filters.gaussian(lags.where(inside, 1e3), reach / 2)
    return kernel + (1 - kernel.sum((-2, -1), keepdim=True)) * bump[..., :, None] * bump[..., None, :]
