"""`msan.export`: a model as one ONNX file, traced from the tile function."""

import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msan.calibration import BandCalibration, SavedCalibration, TileCalibration, kept_at, sensor_to_undo
from msan.errors import MsanError, needing
from msan.files import StrPath, identities, refuse_to_replace, staged
from msan.fingerprint import VERSION
from msan.inference import chosen_model, enlarge_tile
from msan.inference.tile import tile_halo
from msan.model import Look, Model, band_groups
from msan.sensor import Sensor
from msan.sensor.filters import FILL_RADIUS

log = logging.getLogger(__name__)

OPSET, IR_VERSION = 17, 8  # they belong together. ONNX Runtime 1.17, the newest that Deepness takes, refuses IR 10
COLUMNS = ("low", "span", "contrast", "blur", "noise", "strength", "negative", "aliasing", "sharpening", "noise_floor")
BANDS = 3

EXAMPLE_SHAPE = 70, 90  # any that the tracer cannot mistake for a special size

DEEPNESS_TILE = 512
# Typical of the 8-bit aerial imagery that the bundled models learnt from.
TYPICAL = BandCalibration(span=255, contrast=0.08, noise=0.03)
TYPICAL_METRES = 0.3


def export(
    model: StrPath | Model | None = None,
    output: StrPath | None = None,
    *,
    scale: int | None = None,
    look: Look | None = None,
    deepness: bool = False,
    calibration: StrPath | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a model as one ONNX file that does to a tile what `upscale` does. It takes the `onnx` extra.

    Args:
        model: A model file, or what `load_model` returned. By default the bundled one.
        output: The file to write.
        scale: 2, 3 or 4. By default the largest that the model has.
        look: Which bundled model: "faithful" or "sharp".
        deepness: Write the form that the QGIS Deepness plugin reads.
        calibration: A file from `msan info --json`, to bake in with `deepness`. Otherwise it is an input of the file.
        overwrite: Replace an existing file.

    Returns:
        The path that was written.

    Raises:
        MsanError: For a bad model or option, or options that conflict.

    Example:
        >>> msan.export(output="msan_x2.onnx", scale=2)
    """
    with needing("onnx", "Export"):
        import onnx
        import onnxscript  # noqa: F401, since PyTorch's exporter runs on it
    if calibration and not deepness:
        raise MsanError("--calibration is baked in only with --deepness. Otherwise it is an input of the file.")
    if output is None:
        raise MsanError("Name the file to write: msan.export(output=...).")
    path = Path(output)
    refuse_to_replace(path, identities(p for p in (model, calibration) if p and not isinstance(p, Model)), overwrite)
    network = chosen_model(model, look, "cpu", "float32")
    scale = network.card.scale_for(scale)
    facts = {"msan": VERSION, "model": network.identity, "look": network.card.look, "scale": scale}

    graph: nn.Module
    if deepness:
        bands, metres = _baked(calibration)
        graph = _Deepness(network, scale, bands)
        inputs, shapes = {"image": torch.rand(1, BANDS, DEEPNESS_TILE, DEEPNESS_TILE)}, None
        facts |= {"model_type": "Superresolution", "resolution": round(100 * metres, 4)}
        facts |= {"tile_size": DEEPNESS_TILE, "tiles_overlap": 0}
        log.info("In Deepness, set the scale factor to %d and the resolution to your layer's pixel size.", scale)
    else:
        graph, table = _Graph(network, scale), [[float(getattr(TYPICAL, column)) for column in COLUMNS]] * BANDS
        inputs = {"image": torch.rand(1, BANDS, *EXAMPLE_SHAPE), "calibration": torch.tensor([table])}
        shapes = {2: "rows", 3: "columns"}, {2: "settings"}
        facts |= {"halo": tile_halo(network, scale, scale) - FILL_RADIUS, "calibration": COLUMNS}

    with warnings.catch_warnings(action="ignore"), _hushed("torch.onnx"), _hushed("onnxscript"):
        program = torch.onnx.export(
            graph.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["enlarged"],
            dynamic_shapes=shapes,
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    proto = program.model_proto
    proto.ir_version = IR_VERSION
    # That version has no place for the exporter's notes, which hold the paths of this machine.
    traced = proto.graph
    for part in (traced, *traced.node, *traced.input, *traced.output, *traced.value_info, *traced.initializer):
        del part.metadata_props[:]
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in facts.items()})
    with staged(path) as draft:
        draft.write_bytes(proto.SerializeToString())
    return path


class _Graph(nn.Module):
    """The tile function, with the calibration as a table of `COLUMNS`. Any that the table leaves off are zero."""

    def __init__(self, model: Model, scale: int) -> None:
        super().__init__()
        self.model, self.scale = model, scale
        (self.group,) = band_groups(range(BANDS), model.bands)

    def forward(self, image: Tensor, calibration: Tensor) -> Tensor:
        table = F.pad(calibration[:, self.group.inputs], (0, len(COLUMNS)))
        column = dict(zip(COLUMNS, table[..., torch.arange(len(COLUMNS))].unbind(-1), strict=True))
        sensor = Sensor(
            self.scale, column["blur"].clamp(min=0), column["aliasing"], column["sharpening"], column["noise"]
        )
        tile_calibration = TileCalibration(
            low=column["low"],
            span=column["span"],
            dark=column["low"],
            floor=torch.full_like(column["low"], -math.inf),
            sensor=sensor_to_undo(sensor, kept_at(self.scale)),
            contrast=column["contrast"],
            noise_floor=column["noise_floor"],
            strength=column["strength"],
        )
        image, outputs = image[:, self.group.inputs], self.group.output_planes
        return enlarge_tile(self.model, image, None, tile_calibration, self.scale, outputs=outputs).fine


class _Deepness(nn.Module):
    """The tile function with a calibration baked in. The plugin passes one input: 8-bit values divided by 255."""

    def __init__(self, model: Model, scale: int, bands: list[BandCalibration]) -> None:
        super().__init__()
        self.model, self.scale = model, scale
        (self.group,) = band_groups(range(BANDS), model.bands)
        baked = TileCalibration.of([[bands[n] for n in self.group.inputs]], scale, model.device)
        self.calibration = replace(baked, low=baked.low.float(), span=baked.span.float(), dark=baked.dark.float())

    def forward(self, image: Tensor) -> Tensor:
        image, outputs = 255 * image[:, self.group.inputs], self.group.output_planes
        fine = enlarge_tile(self.model, image, None, self.calibration, self.scale, outputs=outputs).fine
        return (fine / 255).clamp(0, 1)


def _baked(path: StrPath | None) -> tuple[list[BandCalibration], float]:
    if not path:
        return [TYPICAL] * BANDS, TYPICAL_METRES
    saved = SavedCalibration.load(Path(path))
    bands = [band for band in saved.calibration if band][:BANDS]
    if len(bands) < BANDS or any(band.low < 0 or band.low + band.span > 255 for band in bands):
        raise MsanError(f"Deepness passes three 8-bit bands, and {path} is for other data. Calibrate an 8-bit copy.")
    return bands, saved.pixel_metres or TYPICAL_METRES


@contextmanager
def _hushed(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
