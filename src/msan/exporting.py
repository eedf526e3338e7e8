"""`msan.export`: a model as one ONNX file, with the consistency step inside."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor, nn

from msan.calibration import BandCalibration, Calibration, blur_to_undo
from msan.errors import MsanError, needing
from msan.files import StrPath, identities, refuse_to_replace, staged
from msan.model import GROUP, Look, Model, ready_model
from msan.options import MAX_BLUR
from msan.sensor import Sensor

log = logging.getLogger(__name__)

OPSET = 17
COLUMNS = ("low", "span", "contrast", "blur", "noise", "strength", "negative")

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
    """Write `model`, or else the bundled one. For `deepness`, `calibration` is baked in and not an input."""
    with needing("onnx", "Export"):
        import onnx
        import onnxscript  # noqa: F401, since PyTorch's exporter runs on it
    if calibration and not deepness:
        raise MsanError("--calibration is baked in only with --deepness. Otherwise it is an input of the file.")
    if output is None:
        raise MsanError("Name the file to write: msan.export(output=...).")
    path = Path(output)
    refuse_to_replace(path, identities(p for p in (model, calibration) if p and not isinstance(p, Model)), overwrite)
    network = ready_model(model, look, "cpu", "float32")
    scale = network.card.scale_for(scale)
    facts = {"msan": version("msan"), "model": network.identity, "look": network.card.look, "scale": scale}

    graph: nn.Module = _Graph(network, scale)
    if deepness:
        bands, metres = _baked(calibration)
        graph = _Deepness(graph, _table(bands))
        inputs, shapes = {"image": torch.rand(1, GROUP, DEEPNESS_TILE, DEEPNESS_TILE)}, None
        facts |= {"model_type": "Superresolution", "resolution": round(100 * metres, 4)}
        facts |= {"tile_size": DEEPNESS_TILE, "tiles_overlap": 0}
        log.info("In Deepness, set the scale factor to %d and the resolution to your layer's pixel size.", scale)
    else:
        inputs = {"image": torch.rand(1, GROUP, 70, 90), "calibration": _table([TYPICAL] * GROUP)}
        shapes = {2: "rows", 3: "columns"}, None
        facts |= {"halo": network.halo(Sensor.uniform(scale, MAX_BLUR)), "calibration": COLUMNS}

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
    for node in proto.graph.node:  # the exporter notes the paths of this machine in each
        del node.metadata_props[:]
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in facts.items()})
    with staged(path) as draft:
        draft.write_bytes(proto.SerializeToString())
    return path


class _AnySensor(Sensor):
    """A graph's shapes cannot follow its input's blur, so they allow for the most."""

    reach = Sensor.uniform(4, MAX_BLUR).reach


class _Graph(nn.Module):
    """From the data's units to the data's units."""

    def __init__(self, model: Model, scale: int) -> None:
        super().__init__()
        self.model, self.scale = model, scale

    def forward(self, image: Tensor, calibration: Tensor) -> Tensor:
        low, span, contrast, blur, noise, strength, negative = calibration.unbind(-1)
        low, span, negative = (column[..., None, None] for column in (low, span, negative))
        sensor = _AnySensor(self.scale, blur_to_undo(blur, self.scale), noise)
        fine = self.model.blended((image - low) / span, sensor, contrast, strength).fine * span + low
        return fine.where(negative > 0, fine.relu())


class _Deepness(nn.Module):
    """The plugin passes one input: 8-bit values divided by 255."""

    def __init__(self, graph: nn.Module, calibration: Tensor) -> None:
        super().__init__()
        self.enlarge, self.calibration = graph, nn.Buffer(calibration)

    def forward(self, image: Tensor) -> Tensor:
        return (self.enlarge(255 * image, self.calibration) / 255).clamp(0, 1)


def _baked(path: StrPath | None) -> tuple[list[BandCalibration], float]:
    if not path:
        return [TYPICAL] * GROUP, TYPICAL_METRES
    saved = Calibration.load(Path(path))
    bands = [band for band in saved.calibration if band][:GROUP]
    if len(bands) < GROUP or any(band.low < 0 or band.low + band.span > 255 for band in bands):
        raise MsanError(f"Deepness passes three 8-bit bands, and {path} is for other data. Calibrate an 8-bit copy.")
    return bands, saved.pixel_metres or TYPICAL_METRES


def _table(bands: list[BandCalibration]) -> Tensor:
    return torch.tensor([[[float(getattr(band, column)) for column in COLUMNS] for band in bands]])


@contextmanager
def _hushed(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
