"""The sensor model `y = A x + noise`, and what can be undone of it."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from msan.sensor import filters

SCALES = (2, 3, 4)

AVERAGING, POINT_SAMPLING = 0.5, 1.0  # on the scale of `aliasing`

MIDDLE_FREQUENCY = 0.3  # cycles per coarse pixel: about where restoring gains the most, and can lose the most

KERNEL_RADIUS = 5  # coarse pixels: the detector's two, two for a blur of up to 1, and the processor's one
EQUALISER_RADIUS = 4
CONSISTENCY_RADIUS = 4

# The equaliser raises nothing further than this, since it would raise the errors of a calibration too.
MAX_GAIN = 3.0
# Ground has a power spectrum near 1 / f². Along one axis that is 1 / (f² + this²), for a typical frequency across it.
CROSS_FREQUENCY = 0.25
NOISE_TO_SIGNAL = 12  # at one cycle a pixel, for that spectrum and noise as strong as the contrast


@dataclass(frozen=True)
class Sensor:
    """`A`: optics, a detector whose pixels are `scale` fine ones wide, and a ground processor.

    Each setting is an (image, band) tensor, or broadcasts to that. With all at zero, `A` is a bicubic reduction.
    """

    scale: int
    blur: Tensor  # of the optics: a Gaussian's sigma, in coarse pixels
    aliasing: Tensor  # of the detector: from bicubic's antialiasing at 0, through AVERAGING, to POINT_SAMPLING
    sharpening: Tensor  # of the processor: what it adds to the transfer at Nyquist. Resampling makes it negative
    noise: Tensor  # a standard deviation, as a share of the band's contrast (see `contrast_of`)

    @classmethod
    def uniform(
        cls,
        scale: int,
        blur: float = 0,
        aliasing: float = 0,
        sharpening: float = 0,
        noise: float = 0,
        device: torch.device | None = None,
    ) -> "Sensor":
        """The same sensor for every image and band."""
        return cls(scale, *torch.tensor([[[float(x)]] for x in (blur, aliasing, sharpening, noise)], device=device))

    def of_bands(self, bands: slice) -> "Sensor":
        return Sensor(self.scale, *(x[:, bands] for x in (self.blur, self.aliasing, self.sharpening, self.noise)))

    @cached_property
    def taps(self) -> Tensor:
        """The kernel along one axis, on the fine grid."""
        where = filters.offsets(self.scale, KERNEL_RADIUS).to(self.blur)
        antialiased, averaged = filters.cubic(where) / self.scale, (where.abs() < 0.5) / self.scale
        point = (1 - where.abs() * self.scale).clamp(min=0)
        detector = antialiased + (self.aliasing[..., None] / AVERAGING).clamp(max=1) * (averaged - antialiased)
        detector = detector + self._point_share[..., None] * (point - averaged)

        optics = filters.gaussian(where - where[:, None], self.blur[..., None, None].clamp(min=1e-3))
        taps = (detector[..., None, :] @ optics)[..., 0, :]
        # Sampled on the fine grid, a narrow Gaussian has less variance than it should.
        middle = len(where) // 2
        lacking = (self.blur**2 - optics[..., middle, :] @ (where - where[middle]) ** 2).clamp(min=0)
        taps = taps + lacking[..., None] * self.scale**2 / 2 * _second_difference(taps, 1)

        taps = taps - self.sharpening[..., None] / 4 * _second_difference(taps, self.scale)
        return taps / taps.sum(-1, keepdim=True)

    def reduce(self, fine: Tensor) -> Tensor:
        """`A x`. The sides of `fine` are multiples of the scale."""
        return filters.reduce(fine, self.taps, self.scale)

    def transfer(self, frequencies: Tensor) -> Tensor:
        """The modulation transfer at each frequency, given in cycles per coarse pixel."""
        return _transfer(self.taps, self.scale, frequencies)

    @property
    def softness(self) -> Tensor:
        """All that it does to middling detail, as the variance of a Gaussian on top of a bicubic reduction."""
        frequency = torch.tensor([MIDDLE_FREQUENCY])
        plain = Sensor.uniform(self.scale, device=self.blur.device).transfer(frequency)
        return (plain / self.transfer(frequency))[..., 0].log() / (2 * (math.pi * MIDDLE_FREQUENCY) ** 2)

    def equalise(self, coarse: Tensor) -> Tensor:
        """Wiener's estimate of what a bicubic reduction would have recorded, so a network sees one kind of input."""
        return filters.convolve(coarse, self._equaliser)

    def consistent_base(self, detail: Tensor, equalised: Tensor) -> Tensor:
        """The coarse `b` for which `detail + bicubic(b)` reduces to `equalised`, up to the noise.

        This is the consistency step. With `D` and `U` bicubic reduction and enlargement, `b = (D U)⁻¹ (y - D detail)`.
        """
        return filters.convolve(equalised - filters.bicubic_reduction(detail, self.scale), self._inverse)

    @property
    def _point_share(self) -> Tensor:
        return ((self.aliasing - AVERAGING) / (POINT_SAMPLING - AVERAGING)).clamp(min=0)

    @property
    def _aliases(self) -> Tensor:
        """(alias, frequency): the fine frequencies that sampling folds onto each coarse one, itself first."""
        unfolded = filters.FREQUENCIES + torch.arange(self.scale)[:, None]
        return torch.minimum(unfolded, self.scale - unfolded).to(self.blur)

    @cached_property
    def _bicubic_transfer(self) -> Tensor:
        return _transfer(filters.cubic_taps(self.scale).to(self.blur) / self.scale, self.scale, self._aliases)

    @cached_property
    def _equaliser(self) -> Tensor:
        aliases = self._aliases
        ground = (aliases[0] ** 2 + CROSS_FREQUENCY**2) / (aliases**2 + CROSS_FREQUENCY**2)
        transfer = self.transfer(aliases)
        # A point sample lies on one of the fine pixels nearest the centre. Their mean, the kernel, has less power.
        off_centre = (self.scale % 2 == 0) * torch.sin(math.pi * aliases / self.scale) ** 2
        power = transfer**2 + self._point_share[..., None, None] * off_centre
        shared, own = (_along_both_axes((ground * x).sum(-2)) for x in (transfer * self._bicubic_transfer, power))
        noise = NOISE_TO_SIGNAL * self.noise[..., None, None] ** 2 * (aliases[0] ** 2 + aliases[0, :, None] ** 2)
        return filters.kernel_with((shared / (own + noise + 1e-9)).clamp(max=MAX_GAIN), EQUALISER_RADIUS)

    @cached_property
    def _inverse(self) -> Tensor:
        # Noise and aliasing make the finest of `y` untrustworthy. There the network has its way.
        slack = (3 * self.noise**2 + 0.5 * self.aliasing**2)[..., None, None]
        round_trip = _along_both_axes(self._bicubic_transfer.square().sum(0))
        return filters.kernel_with((1 + slack) / (round_trip + slack), CONSISTENCY_RADIUS)


def _transfer(taps: Tensor, scale: int, frequencies: Tensor) -> Tensor:
    where = filters.offsets(scale, taps.shape[-1] // scale // 2).to(taps)
    waves = torch.cos(2 * math.pi * where[:, None] * frequencies.to(taps).flatten())
    return (taps @ waves).unflatten(-1, frequencies.shape)


def _second_difference(taps: Tensor, step: int) -> Tensor:
    padded = F.pad(taps, (step, step))
    return padded[..., : -2 * step] - 2 * taps + padded[..., 2 * step :]


def _along_both_axes(spectrum: Tensor) -> Tensor:
    return spectrum[..., :, None] * spectrum[..., None, :]
