"""Crops to judge by eye: where to cut them, and their pictures by each method and in each rendering."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from msan.evaluation.renderings import HEAT, VEGETATION, Legend, Stretch, colour_bands, coloured, infrared_band, ndvi
from msan.evaluation.view import View
from msan.inference import Plan
from msan.model import ready_model
from msan.raster import Band, Box

SIDE = 512  # pixels of a picture
CANDIDATES = 64
MEAN_STEP_WEIGHT = 0.1  # breaks ties between windows whose median step is the same
UNCERTAINTY = "uncertainty"

Previews = dict[Box, dict[str, np.ndarray]]  # for each crop and method: the shown bands, NaN in gaps


class Crop(NamedTuple):
    place: str
    pictures: dict[str, Image.Image]  # as "method, rendering", and the uncertainty


class Exhibit(NamedTuple):
    methods: list[str]
    renderings: list[str]
    legends: dict[str, Legend]  # of each rendering, and of the uncertainty
    crops: list[Crop]


def enlargements(plan: Plan, names: Sequence[str], count: int) -> Exhibit:
    """The imagery itself enlarged: by bicubic, and by both looks, one of which is the plan's model."""
    positions, bands = sorted(plan.calibration), plan.scene.bands
    layers = {position: layer for layer in plan.scene.layers for position in layer.positions}
    shown = [
        positions[n] for n in _shown([bands[p] for p in positions], [layers[p].placement.ratio for p in positions])
    ]
    green = shown[1]
    factor, whole = plan.scale * layers[green].placement.ratio, plan.scene.grid.box.enlarged(plan.scale)
    boxes = [box.enlarged(factor) & whole for box in _places(View.of(layers[green]), SIDE // factor or 1, count)]

    own, plans = plan.settings.model, {"bicubic": plan.bicubic()}
    for look in ("faithful", "sharp"):
        model = own if own.card.look == look else ready_model(None, look, str(own.device), "auto")
        with_uncertainty = look == "faithful" and model.has_uncertainty
        plans[look] = replace(plan, settings=replace(plan.settings, model=model, with_uncertainty=with_uncertainty))
    previews: Previews = {}
    errors = []
    for box in boxes:
        results = {method: its.read(box, shown) for method, its in plans.items()}
        previews[box.reduced(plan.scale)] = {
            method: np.where(pixels.valid, pixels.values, np.nan) for method, (pixels, _) in results.items()
        }
        if (error := results["faithful"].uncertainty) is not None:
            errors.append(error[shown.index(green)])
    exhibit = _exhibit(previews, [bands[n] for n in shown], [names[n] for n in shown])
    return _with_uncertainty(exhibit, errors, bands[green], names[green])


def comparisons(result: View, reference: View, names: Sequence[str], count: int) -> Exhibit:
    shown = _shown(reference.bands, [1] * len(reference.bands))

    def read(view: View, box: Box) -> np.ndarray:
        values, valid = view.read(box)
        return values.where(valid, np.nan)[shown].numpy()

    boxes = _places(reference, SIDE, count)
    previews = {box: {"reference": read(reference, box), "result": read(result, box)} for box in boxes}
    return _exhibit(previews, [reference.bands[n] for n in shown], [names[reference.positions[n]] for n in shown])


def _shown(bands: Sequence[Band], ratios: Sequence[int]) -> list[int]:
    """Red, green and blue, and then the near infrared if there is one."""
    infrared = infrared_band(bands, ratios)
    return colour_bands(bands) + ([] if infrared is None else [infrared])


def _exhibit(previews: Previews, bands: Sequence[Band], names: Sequence[str]) -> Exhibit:
    """The first method sets the stretch."""
    red, green, blue, infrared = range(4)
    methods, crops = list(next(iter(previews.values()))), [Crop(_where(box), {}) for box in previews]
    each = [(crop, *entry) for crop, its in zip(crops, previews.values(), strict=True) for entry in its.items()]
    has_infrared, legends = len(bands) > infrared, {}

    composites = {"colour": [red, green, blue]} | ({"false colour": [infrared, red, green]} if has_infrared else {})
    for rendering, planes in composites.items():
        stretch = Stretch.of([its[methods[0]][planes] for its in previews.values()], [bands[n] for n in planes])
        listed = ", ".join(names[n] for n in planes)
        legends[rendering] = Legend(f"Bands {listed} are shown as red, green and blue, under one stretch.")
        for crop, method, values in each:
            crop.pictures[f"{method}, {rendering}"] = stretch(values[planes])
    if has_infrared:
        caption = f"NDVI, taking band {names[infrared]} for near infrared and band {names[red]} for red."
        legends["NDVI"] = legend = Legend(caption, VEGETATION, np.linspace(-1, 1, len(VEGETATION)).tolist())
        for crop, method, values in each:
            index = ndvi(values[[infrared, red]], [bands[infrared], bands[red]])
            crop.pictures[f"{method}, NDVI"] = coloured(index, legend)
    return Exhibit(methods, list(legends), legends, crops)


def _with_uncertainty(exhibit: Exhibit, errors: Sequence[np.ndarray], band: Band, name: str) -> Exhibit:
    """Of one band, as others may be in other units. The colours reach its greatest value, in growing steps."""
    errors = [error * abs(band.scale) for error in errors]
    if not (most := max((float(np.nan_to_num(error).max()) for error in errors), default=0)):
        return exhibit
    unit = band.unit or ("the data's units" if band.scale == 1 else f"the data's units times {abs(band.scale):g}")
    ticks = most * np.linspace(0, 1, len(HEAT)) ** 2
    legend = Legend(f"The expected absolute error of band {name}, in {unit}.", HEAT, ticks.tolist())
    for crop, error in zip(exhibit.crops, errors, strict=True):
        crop.pictures[UNCERTAINTY] = coloured(error, legend)
    return exhibit._replace(methods=[*exhibit.methods, UNCERTAINTY], legends=exhibit.legends | {UNCERTAINTY: legend})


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
