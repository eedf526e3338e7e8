"""`msan.evaluate`: score each scene by one of two protocols, and gather the scores and the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msan.calibration import Calibrator
from msan.errors import Failures, MsanError
from msan.evaluation.pairing import namesake, overlapping
from msan.evaluation.pictures import comparisons, enlargements
from msan.evaluation.report import CROPS, Section, write_report
from msan.evaluation.restoration import Restoration
from msan.evaluation.scores import Evaluation, Scored, Scores, score
from msan.evaluation.view import View
from msan.files import StrPath, identities, refuse_to_replace
from msan.inference import Plan, Settings, chosen_model
from msan.metrics import LPIPS
from msan.model import Look, Model, Precision, choose_device
from msan.options import MAX_BLUR, Bands, Blur, Bounds, Guide, Negatives, Nodata, Overrides, Reading, Role
from msan.progress import OnProgress, share, silent
from msan.raster import Scene, Sources, discover, open_scenes, session
from msan.sensor import SCALES

Outcome = tuple[list[Scored], Section | None]  # a scene's rows of scores, and its part of the report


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
    bands: Bands | None = None,
    bounds: Bounds | None = None,
    geographic: bool = False,
    aoi: StrPath | None = None,
    mask: StrPath | None = None,
    mask_clouds: bool = False,
    nodata: Nodata = None,
    roles: Mapping[int, Role] | None = None,
    stack: bool = False,
    mosaic: bool = False,
    guide: Guide = None,
    blur: Blur = "auto",
    negatives: Negatives = "auto",
    calibration: StrPath | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    overwrite: bool = False,
    progress: OnProgress = silent,
) -> Evaluation:
    """Score finished results against `reference`. Without one, reduce the sources and score the model on them.

    Args:
        sources: A path, URL, folder or open rasterio dataset, or a list of them.
        reference: What the sources should be. Several are paired with them by name.
        scale: By which the sources were enlarged, or are to be reduced and restored. By default 4, or the model's.
        model: A model file, or what `load_model` returned. By default the bundled one.
        look: Which bundled model: "faithful" or "sharp".
        report: Where to write an HTML page with crops to compare, and the scores.
        add_blur: A Gaussian sigma, in reduced pixels, to add in the reduction without telling the model.
        lpips: Add LPIPS, which downloads VGG-16 once.
        vgg: Add LPIPS, with VGG-16 from this hub name or file.
        bands, bounds, geographic, aoi, mask, mask_clouds, nodata, roles, stack, mosaic, guide:
            How to read the sources and the reference, as in `upscale`.
        blur, negatives, calibration: What to use in place of measuring, as in `upscale`.
        device, precision: Where and how the network runs, as in `upscale`.
        overwrite: Replace an existing report.
        progress: Called with a `Progress` as the work goes on.

    Returns:
        The scores of each source and their means, under "result" with a reference, or else "bicubic" and "model".

    Raises:
        MsanError: For a bad input or option. Of several sources, one that fails is only logged and counted.

    Example:
        >>> scores = msan.evaluate("scene.tif").mean
        >>> scores["model"].psnr - scores["bicubic"].psnr
    """
    reading = Reading.checked(bands, bounds, nodata, roles, stack, mosaic, guide, geographic, aoi, mask, mask_clouds)
    overrides = Overrides.checked(blur, negatives, calibration)
    if not 0 <= add_blur <= MAX_BLUR:
        raise MsanError(f"--add-blur is a sigma from 0 to {MAX_BLUR:g} reduced pixels, not {add_blur}.")
    if reference and (model or look or add_blur or reading.guide or overrides != Overrides()):
        raise MsanError(
            "--reference scores finished results, so --model, --look, --add-blur, --guide, --blur, --negatives "
            "and --calibration do not apply."
        )
    if scale not in (None, *SCALES):
        raise MsanError(f"--scale is 2, 3 or 4, not {scale}.")
    network = None if reference else chosen_model(model, look, device, precision)
    settings = Settings.of(network, scale) if network else None
    scale = settings.scale if settings else scale or max(SCALES)
    distance = LPIPS(vgg, choose_device(device)[0]) if lpips or vgg else None

    with session():
        found = discover(sources, stack)
        failures = Failures(len(found))
        scenes = open_scenes(found, reading, failures.add)
        references = open_scenes(discover(reference, stack), reading, failures.add) if reference else []
        if report:
            refuse_to_replace(Path(report), identities(p for s in scenes + references for p in s.paths), overwrite)
        protocol: _AgainstItself | _AgainstReference
        if settings:
            restoration = Restoration(settings, settings.calibrator(overrides), add_blur, distance)
            protocol = _AgainstItself(restoration, Calibrator(overrides))
        else:
            protocol = _AgainstReference(references, len(scenes) == len(references) == 1, scale, distance)

        scored: list[Scored] = []
        sections: list[Section] = []
        crops_each = max(1, min(CROPS // 2 + 1, CROPS // max(1, len(scenes))))
        for number, scene in enumerate(scenes):
            advance = share(progress, "scoring", number, len(scenes), Path(scene.source.path).name)
            with failures.caught():
                rows, section = protocol(scene, crops_each if report and len(sections) < CROPS else 0, advance)
                scored += rows
                sections += [section] if section else []

    methods = scored[0].scores if scored else {}
    mean = {method: Scores.mean([entry.scores[method] for entry in scored]) for method in methods}
    evaluation = Evaluation(scale=scale, sources=scored, mean=mean, failures=failures.count)
    if report:
        write_report(Path(report), evaluation, sections)
    return evaluation


@dataclass(frozen=True)
class _AgainstItself:
    restoration: Restoration
    calibrator: Calibrator  # for the pictures, which show a bundled model too

    def __call__(self, scene: Scene, crops: int, advance: Callable[[float], None]) -> Outcome:
        """A row for each of the scene's pixel sizes."""
        views, rows = [View.of(layer) for layer in scene.layers if layer.imagery], []
        for view in views:
            name = scene.source.path + (f", bands {' '.join(map(str, view.numbers))}" if len(views) > 1 else "")
            rows.append(Scored(source=name, scores=self.restoration.scores(scene, view, advance)))
        if not crops:
            return rows, None
        plan = Plan(self.restoration.settings, scene, self.calibrator(scene))
        scores = [row.scores for row in rows]
        return rows, Section(scene, enlargements(plan, crops), scores, plan.calibration, plan.decisions)


@dataclass(frozen=True)
class _AgainstReference:
    references: Sequence[Scene]
    is_one_pair: bool  # whose names need not match
    scale: int
    lpips: LPIPS | None

    def __call__(self, scene: Scene, crops: int, advance: Callable[[float], None]) -> Outcome:
        reference = self.references[0] if self.is_one_pair else namesake(scene, self.references)
        pair = overlapping(scene, reference, self.scale)
        row = Scored(source=scene.source.path, scores={"result": score(*pair, self.scale, self.lpips, advance=advance)})
        return [row], Section(scene, comparisons(*pair, crops), [row.scores]) if crops else None
