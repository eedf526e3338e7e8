"""`msan.evaluate`"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from msan.calibration import Calibrator
from msan.errors import Failures, MsanError
from msan.evaluation.protocols import Restoration, against_reference, namesake
from msan.evaluation.scores import Record, Scores
from msan.evaluation.view import View
from msan.files import StrPath
from msan.metrics import LPIPS
from msan.model import Look, Model, Precision, choose_device, ready_model
from msan.options import MAX_BLUR, Reading, Sources, checked, listed
from msan.progress import OnProgress, share, silent
from msan.raster import discover, open_scenes, session
from msan.sensor import SCALES


class Scored(Record):
    source: str
    scores: dict[str, Scores]  # "result" against a reference, or else "bicubic" and "model"


class Evaluation(Record):
    scale: int
    sources: list[Scored]
    mean: dict[str, Scores]
    failures: int  # sources that could not be scored; each was logged


def evaluate(
    sources: Sources,
    *,
    reference: Sources | None = None,
    scale: int | None = None,
    model: StrPath | Model | None = None,
    look: Look | None = None,
    add_blur: float = 0,
    lpips: bool = False,
    vgg: str | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    progress: OnProgress = silent,
    **reading: Unpack[Reading],
) -> Evaluation:
    """Score finished results against `reference`. Without one, reduce the sources and score the model on them."""
    reading = checked(reading)
    if not 0 <= add_blur <= MAX_BLUR:
        raise MsanError(f"--add-blur is a sigma from 0 to {MAX_BLUR:g} reduced pixels, not {add_blur}.")
    if reference and (model or look or add_blur):
        raise MsanError("--reference scores finished results, so --model, --look and --add-blur do not apply.")
    if scale not in (None, *SCALES):
        raise MsanError(f"--scale is 2, 3 or 4, not {scale}.")
    network = None if reference else ready_model(model, look, device, precision)
    scale = network.card.scale_for(scale) if network else scale or max(SCALES)
    distance = LPIPS(vgg, choose_device(device)[0]) if lpips or vgg else None

    scored = []
    with TemporaryDirectory(prefix="msan-") as folder, session():
        found = discover(listed(sources))
        failures = Failures(1 if reading.get("stack") else len(found))
        scenes = list(open_scenes(found, reading, failures.add))
        references = list(open_scenes(discover(listed(reference)), reading, failures.add)) if reference else []
        for number, scene in enumerate(scenes):
            name = scene.source.path
            advance = share(progress, "scoring", number, len(scenes), Path(name).name)
            with failures.caught():
                if not network:
                    alone = len(scenes) == len(references) == 1
                    own = references[0] if alone else namesake(scene, references)
                    result = against_reference(scene, own, scale, distance)
                    scored.append(Scored(source=name, scores={"result": result}))
                    advance(1)
                    continue
                given = Calibrator(reading)(scene) if reading.get("calibration") else None
                restoration = Restoration(network, scale, add_blur, reading, distance, Path(folder))
                for layer in scene.layers:
                    if layer.raster.imagery:
                        scores = restoration.scores(name, View.of(layer), given, advance)
                        scored.append(Scored(source=name, scores=scores))
    methods = scored[0].scores if scored else {}
    mean = {method: Scores.mean([entry.scores[method] for entry in scored]) for method in methods}
    return Evaluation(scale=scale, sources=scored, mean=mean, failures=failures.count)
