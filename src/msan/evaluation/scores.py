"""Every score of one result against its reference, over the pixels valid in both."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Literal

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from msan.evaluation.view import View, reduction_halo
from msan.metrics import (
    LPIPS,
    SSIM_RADIUS,
    Mean,
    luminance,
    niqe,
    niqe_features,
    psnr,
    spectral_angles,
    ssim_map,
)
from msan.model import using
from msan.raster import Box

BLOCK_TILES = 4  # a side: so much of a result is held at once, which saves a network from repeating its halos

# NIQE and LPIPS take a small image whole, and a few windows of a large one.
PERCEPTUAL_PIXELS = 1024**2
PERCEPTUAL_WINDOW = 288
PERCEPTUAL_WINDOWS = 9

LABELS = {
    "psnr": "PSNR",
    "ssim": "SSIM",
    "psnr_y": "PSNR Y",
    "ssim_y": "SSIM Y",
    "spectral_angle": "angle °",
    "consistency": "consistency",
    "niqe": "NIQE",
    "lpips": "LPIPS",
}

Outcome = Literal["helped", "mixed", "no difference", "harmed", "not tested", "compared"]


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class BandScores(Record):
    band: int  # its place in the output, from 1
    name: str  # its number in the source, and its description
    psnr: float | None = None
    ssim: float | None = None
    overshoot: float | None = None  # of the real result, as a share of the local range


class Scores(Record):
    """None where a score does not apply, or has too few valid pixels."""

    psnr: float | None = None  # dB, the mean over bands
    ssim: float | None = None
    psnr_y: float | None = None  # on luminance, for RGB
    ssim_y: float | None = None
    spectral_angle: float | None = None  # degrees
    consistency: float | None = None  # PSNR of the reduced result against the input
    niqe: float | None = None
    lpips: float | None = None
    bands: list[BandScores] = []

    @classmethod
    def mean(cls, many: Sequence["Scores"]) -> "Scores":
        means = {key: _mean(getattr(scores, key) for scores in many) for key in cls.model_fields if key != "bands"}
        return cls.model_validate(means)

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        """Of one source, from those of its pixel sizes. Each band counts once."""
        if len(parts) == 1:
            return parts[0]
        bands = sorted((band for part in parts for band in part.bands), key=lambda band: band.band)
        own = {"bands": bands, "psnr": _mean(b.psnr for b in bands), "ssim": _mean(b.ssim for b in bands)}
        return cls.mean([part for part in parts for _ in part.bands]).model_copy(update=own)


class Verdict(Record):
    outcome: Outcome
    gain: float | None = None  # dB over bicubic, on the bands that were tested
    headline: str
    reasons: list[str] = []


class Scored(Record):
    source: str
    scores: dict[str, Scores]  # "result" against a reference, or else "bicubic", "model" and perhaps "bundled"
    verdict: Verdict


class Evaluation(Record):
    scale: int
    sources: list[Scored]
    mean: dict[str, Scores]
    failures: int  # sources that could not be scored; each was logged
    errors: list[str]  # why
    protocol: str  # what was done, in words
    verdict: Verdict


def score(
    result: View,
    reference: View,
    names: Sequence[str],
    scale: int,
    lpips: LPIPS | None = None,
    coarse: View | None = None,
    blur: float = 0,
    advance: Callable[[float], None] = lambda fraction: None,
) -> Scores:
    """`names` are those of the reference's bands, by position.

    `coarse` is the result's input, and `blur` its sensor's. Without it, the reduced reference stands in.
    """
    whole, count, rgb = reference.box, len(reference.numbers), _rgb(reference)
    if whole.area <= PERCEPTUAL_PIXELS:
        result = result.loaded(whole)
    fidelity, inconsistency = _Fidelity(reference, rgb, border=scale), Mean(count)
    margin = max(SSIM_RADIUS, reduction_halo(scale) * scale)
    blocks = list(whole.tiles(BLOCK_TILES * reference.tile))
    for number, block in enumerate(blocks, 1):
        loaded = result.loaded(block.grown(margin) & whole)
        for tile in block.tiles(reference.tile):
            fidelity.add(loaded, tile)
            if (reduced := tile.filled(scale)).area:
                inconsistency.add(*_mismatch(loaded, reference, reduced, scale, coarse, blur))
        advance(number / len(blocks))

    psnrs, ssims = _decibels(fidelity.squared_errors), fidelity.similarities.values
    naturalness, distance = _perceptual(result, reference, rgb, lpips)
    return Scores(
        psnr=_mean(psnrs[:count]),
        ssim=_mean(ssims[:count]),
        psnr_y=psnrs[-1] if rgb else None,
        ssim_y=ssims[-1] if rgb else None,
        spectral_angle=fidelity.angles.values[0],
        consistency=_mean(_decibels(inconsistency)),
        niqe=naturalness,
        lpips=distance,
        bands=[
            BandScores(band=position + 1, name=names[position], psnr=psnrs[n], ssim=ssims[n])
            for n, position in enumerate(reference.positions)
        ],
    )


class _Fidelity:
    """Running means for each band and then, given `rgb`, for luminance. As is customary, a border is left out."""

    def __init__(self, reference: View, rgb: list[int], border: int) -> None:
        self._reference, self._rgb, self._inner = reference, rgb, reference.box.grown(-border)
        planes = len(reference.numbers) + bool(rgb)
        self.squared_errors, self.similarities, self.angles = Mean(planes), Mean(planes), Mean(1)

    def add(self, result: View, tile: Box) -> None:
        if not (tile := tile & self._inner).area:
            return
        window = tile.grown(SSIM_RADIUS) & self._inner
        ours, theirs, valid = _read_both(result, self._reference, window)
        own = tile.within(window)
        if len(ours) > 1:
            angle = spectral_angles(ours, theirs)
            self.angles.add(angle[own], (valid.all(0) & angle.isfinite())[own])

        ours, theirs = self._planes(ours), self._planes(theirs)
        scored = valid & (self._reference.range[1] > 0)
        if self._rgb:
            scored = torch.cat([scored, valid[self._rgb].all(0, keepdim=True)])
        self.squared_errors.add((ours - theirs).square()[own], scored[own])
        self.similarities.add(*(plane[own] for plane in ssim_map(ours, theirs, scored)))

    def _planes(self, values: Tensor) -> Tensor:
        """Each with a peak of 1."""
        _, peak = self._reference.range
        bands = values / peak.where(peak > 0, 1)
        return torch.cat([bands, luminance(_displayed(values, self._reference, self._rgb))]) if self._rgb else bands


def _mismatch(
    result: View, reference: View, box: Box, scale: int, coarse: View | None, blur: float
) -> tuple[Tensor, Tensor]:
    """The squared difference of the reduced result from the input over a box of the input, and where it counts."""
    _, peak = reference.range
    ours, valid = result.read_reduced(box, scale, blur)
    given, given_valid = coarse.read(box) if coarse else reference.read_reduced(box, scale)
    return ((ours - given) / peak) ** 2, valid & given_valid & (peak > 0)


def _perceptual(
    result: View, reference: View, rgb: list[int], lpips: LPIPS | None
) -> tuple[float | None, float | None]:
    whole = reference.box
    shown = rgb or ([0, 1, 2] if len(reference.numbers) >= 3 else [0, 0, 0])
    features, distances, weights = [], [], []
    for box in [whole] if whole.area <= PERCEPTUAL_PIXELS else whole.sample(PERCEPTUAL_WINDOW, PERCEPTUAL_WINDOWS):
        *pair, valid = _read_both(result, reference, box)
        ours, theirs = (_displayed(values, reference, shown).clamp(0, 1) for values in pair)
        valid = valid[shown].all(0)
        features.append(niqe_features((255 * luminance(ours)[0]).round(), valid))
        if lpips and valid.any():
            with using(lpips.device):
                distances.append(lpips(ours, theirs, valid))
            weights.append(int(valid.sum()))
    return niqe(torch.cat(features)), fmean(distances, weights) if distances else None


def _read_both(result: View, reference: View, box: Box) -> tuple[Tensor, Tensor, Tensor]:
    (ours, our_valid), (theirs, their_valid) = result.read(box), reference.read(box)
    return ours, theirs, our_valid & their_valid


def _rgb(view: View) -> list[int]:
    """Where red, green and blue are among the bands, if the file says."""
    colours = [band.colour.name for band in view.bands]
    primaries = "red", "green", "blue"
    return [colours.index(colour) for colour in primaries] if set(primaries) <= set(colours) else []


def _displayed(values: Tensor, reference: View, bands: list[int]) -> Tensor:
    """Three bands under one stretch, from 0 to 1 over the reference's range."""
    low, peak = (limit[bands] for limit in reference.range)
    return (values[bands] - low.min()) / (float((low + peak).max() - low.min()) or 1)


def _decibels(errors: Mean) -> list[float | None]:
    return [None if error is None else psnr(error) for error in errors.values]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
