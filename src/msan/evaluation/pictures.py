"""Crops to judge by eye: where to cut them, which bands to show, and how to stretch those."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from msan.evaluation.view import View
from msan.inference import Plan
from msan.model import ready_model
from msan.raster import Band, Box

SIDE = 512  # pixels of a picture
CANDIDATES = 64
# Landsat 8 and Sentinel-2 number these bands alike.
RGB_NAMES = [("red", "green", "blue"), ("b0?4", "b0?3", "b0?2")]
HEAT = [(0, 0, 20), (90, 20, 110), (200, 60, 70), (250, 150, 20), (255, 255, 190)]
HEAT_QUANTILE = 0.99
GAP = 128  # grey
STRETCH_QUANTILES = 0.005, 0.995
STRETCH_GAMMA = 0.7  # lifts the dark ground that most scenes are made of
MEAN_STEP_WEIGHT = 0.1  # breaks ties between windows whose median step is the same


class Preview(NamedTuple):
    """NaN where there is none."""

    values: np.ndarray
    uncertainty: np.ndarray


class Crop(NamedTuple):
    place: str
    pictures: dict[str, Image.Image]


class Exhibit(NamedTuple):
    bands: list[int]  # the numbers of those shown as red, green and blue
    crops: list[Crop]
    most_error: float | None = None  # where the uncertainty's colours end, in the data's units


@dataclass(frozen=True)
class Stretch:
    """One for all pictures of a raster, so that they differ only where their pixels do."""

    low: np.ndarray
    span: np.ndarray
    gamma: float

    @classmethod
    def of(cls, samples: Sequence[np.ndarray], bands: Sequence[Band]) -> "Stretch":
        if all(band.dtype == np.uint8 and band.colour.name in RGB_NAMES[0] for band in bands):
            return cls(np.zeros(1), np.full(1, 255), 1)
        values = np.concatenate([sample.reshape(3, -1) for sample in samples], 1)
        values[np.isnan(values).all(1)] = 0
        low, high = np.nanquantile(values, STRETCH_QUANTILES, axis=1)[..., None, None]
        return cls(low, np.where(high > low, high - low, 1), STRETCH_GAMMA)

    def __call__(self, values: np.ndarray) -> Image.Image:
        return _picture(255 * ((values - self.low) / self.span).clip(0, 1) ** self.gamma)


def enlargements(plan: Plan, count: int) -> Exhibit:
    """The imagery itself enlarged: by bicubic, and by both looks, one of which is the plan's model."""
    positions = sorted(plan.calibration)
    shown = [positions[n] for n in _colours([plan.scene.bands[position] for position in positions])]
    layer = next(layer for layer in plan.scene.layers if shown[1] in layer.positions)
    factor = plan.scale * layer.placement.ratio
    whole = plan.scene.grid.box.enlarged(plan.scale)
    boxes = [box.enlarged(factor) & whole for box in _places(View.of(layer), SIDE // factor or 1, count)]

    own, plans = plan.settings.model, {"bicubic": plan.bicubic()}
    for look in ("faithful", "sharp"):
        model = own if own.card.look == look else ready_model(None, look, str(own.device), "auto")
        with_uncertainty = look == "faithful" and model.has_uncertainty
        plans[look] = replace(plan, settings=replace(plan.settings, model=model, with_uncertainty=with_uncertainty))
    previews = [{name: _preview(its, box, shown) for name, its in plans.items()} for box in boxes]

    stretch = Stretch.of([preview["bicubic"].values for preview in previews], [plan.scene.bands[n] for n in shown])
    errors = [preview["faithful"].uncertainty.mean(0) for preview in previews]
    known = np.concatenate([error[np.isfinite(error)] for error in errors])
    most = float(np.quantile(known, HEAT_QUANTILE)) if known.size else None
    crops = []
    for box, preview, error in zip(boxes, previews, errors, strict=True):
        pictures = {name: stretch(values) for name, (values, _) in preview.items()}
        crops.append(
            Crop(_where(box.reduced(plan.scale)), pictures | ({"uncertainty": _heat(error / most)} if most else {}))
        )
    return Exhibit([position + 1 for position in shown], crops, most)


def _preview(plan: Plan, box: Box, bands: Sequence[int]) -> Preview:
    (values, valid), uncertainty = plan.read(box, bands)
    return Preview(
        np.where(valid, values, np.nan), np.full(valid.shape, np.nan) if uncertainty is None else uncertainty
    )


def comparisons(result: View, reference: View, count: int) -> Exhibit:
    shown, boxes = _colours(reference.bands), _places(reference, SIDE, count)

    def read(view: View, box: Box) -> np.ndarray:
        values, valid = view.read(box)
        return values.where(valid, np.nan)[shown].numpy()

    stretch = Stretch.of([read(reference, box) for box in boxes], [reference.bands[n] for n in shown])
    views = {"reference": reference, "result": result}
    crops = [Crop(_where(box), {name: stretch(read(view, box)) for name, view in views.items()}) for box in boxes]
    return Exhibit([reference.numbers[n] for n in shown], crops)


def _colours(bands: Sequence[Band]) -> list[int]:
    """Which to show as red, green and blue."""
    names = [f"{band.colour.name} {band.description or ''}".lower() for band in bands]
    for patterns in RGB_NAMES:
        words = [rf"(?<![a-z0-9]){pattern}(?![a-z0-9]|.?edge)" for pattern in patterns]
        found = [next((n for n, name in enumerate(names) if re.search(word, name)), None) for word in words]
        if None not in found:
            return [n for n in found if n is not None]
    if len(bands) < 3:
        return [0, 0, 0]
    # Cameras store red first, and satellites blue.
    return [0, 1, 2] if bands[0].dtype == np.uint8 and len(bands) <= 4 else [2, 1, 0]


def _places(view: View, side: int, count: int) -> list[Box]:
    """Windows from the most detailed down to a typical one, with few gaps."""

    def detail(box: Box) -> float:
        values, valid = replace(view, positions=view.positions[:3]).pixels(box)
        # By the median, so that the edge of one cloud or roof does not win.
        steps = np.abs(np.diff(np.where(valid.all(0), values[0], np.nan).astype(float), prepend=np.nan))
        return float(np.median(np.nan_to_num(steps)) + MEAN_STEP_WEIGHT * np.nan_to_num(steps).mean())

    details = {box: detail(box) for box in view.box.sample(side, CANDIDATES)}
    ranked = sorted(details, key=details.__getitem__, reverse=True)
    last = max(count, sum(value > 0 for value in details.values()) // 2)
    return [ranked[n] for n in dict.fromkeys(np.linspace(0, min(last, len(ranked)) - 1, count).astype(int))]


def _where(box: Box) -> str:
    return f"row {box.top}, column {box.left}"


def _heat(share: np.ndarray) -> Image.Image:
    return _picture(
        np.array([np.interp(share, np.linspace(0, 1, len(HEAT)), ramp) for ramp in zip(*HEAT, strict=True)])
    )


def _picture(bands: np.ndarray) -> Image.Image:
    """Grey where any band has a gap, which would otherwise pass for a colour."""
    return Image.fromarray(np.where(np.isnan(bands).any(0), GAP, bands).round().astype(np.uint8).transpose(1, 2, 0))
