"""`msan.evaluate`"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from msan.calibration import Calibrator
from msan.errors import Failures, MsanError
from msan.evaluation.pictures import comparisons, enlargements
from msan.evaluation.protocols import Restoration, namesake, overlapping
from msan.evaluation.report import CROPS, Section, write_report
from msan.evaluation.scores import Evaluation, Scored, Scores, score
from msan.evaluation.view import View
from msan.files import StrPath, identities, refuse_to_replace
from msan.inference import Plan, Request
from msan.memory import reusing_memory
from msan.metrics import LPIPS
from msan.model import Look, Model, Precision, choose_device, ready_model
from msan.options import MAX_BLUR, Reading, Sources, checked, listed
from msan.progress import OnProgress, share, silent
from msan.raster import discover, open_scenes, session
from msan.sensor import SCALES


def evaluate(
    sources: Sources,
    *,
    reference: Sources | None = None,
    scale: int | None = None,
    model: StrPath | Model | None = None,
    look: Look | None = None,
    report: StrPath | None = None,
    add_blur: float = 0,
    lpips: bool = False,
    vgg: str | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    overwrite: bool = False,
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

    scored: list[Scored] = []
    sections: list[Section] = []
    with TemporaryDirectory(prefix="msan-") as folder, session(), reusing_memory():
        found = discover(listed(sources))
        failures = Failures(1 if reading.get("stack") else len(found))
        scenes = list(open_scenes(found, reading, failures.add))
        references = list(open_scenes(discover(listed(reference)), reading, failures.add)) if reference else []
        if report:
            refuse_to_replace(Path(report), identities(p for s in scenes + references for p in s.paths), overwrite)
        calibrator, crops = Calibrator(reading), max(1, min(CROPS // 2 + 1, CROPS // max(1, len(scenes))))

        for number, scene in enumerate(scenes):
            name, shown = scene.source.path, report and len(sections) < CROPS
            names, advance = [name], share(progress, "scoring", number, len(scenes), Path(name).name)
            with failures.caught():
                if network:
                    given = calibrator(scene) if reading.get("calibration") else None
                    restoration = Restoration(network, scale, add_blur, reading, distance, Path(folder))
                    views = [View.of(layer) for layer in scene.layers if layer.raster.imagery]
                    scores = [restoration.scores(name, view, given, advance) for view in views]
                    if len(views) > 1:
                        names = [f"{name}, bands {' '.join(map(str, view.numbers))}" for view in views]
                    if shown:
                        plan = Plan(Request(network, scale, reading), scene, calibrator(scene))
                        sections.append(
                            Section(scene, enlargements(plan, crops), scores, plan.calibration, plan.decisions)
                        )
                else:
                    alone = len(scenes) == len(references) == 1
                    pair = overlapping(scene, references[0] if alone else namesake(scene, references), scale)
                    scores = [{"result": score(*pair, scale, distance)}]
                    if shown:
                        sections.append(Section(scene, comparisons(*pair, crops), scores))
                    advance(1)
                scored += [Scored(source=label, scores=own) for label, own in zip(names, scores, strict=True)]

    methods = scored[0].scores if scored else {}
    mean = {method: Scores.mean([entry.scores[method] for entry in scored]) for method in methods}
    evaluation = Evaluation(scale=scale, sources=scored, mean=mean, failures=failures.count)
    if report:
        write_report(Path(report), evaluation, sections)
    return evaluation
