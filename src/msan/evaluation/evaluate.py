"""`msan.evaluate`: score each scene by one of two protocols, and gather the scores and the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msan.errors import Failures, MsanError
from msan.evaluation import verdict
from msan.evaluation.naming import band_names, protocol_in_words, source_name
from msan.evaluation.pairing import namesake, overlapping
from msan.evaluation.pictures import comparisons, enlargements
from msan.evaluation.report import CROPS, Section, write_report
from msan.evaluation.restoration import MIN_COARSE, Advance, Restoration, can_be_reduced
from msan.evaluation.scores import Evaluation, Scored, Scores, score
from msan.files import StrPath, identities, refuse_to_replace
from msan.inference import Plan, Settings, chosen_model
from msan.metrics import LPIPS
from msan.model import Look, Model, Precision, choose_device, using
from msan.options import MAX_BLUR, Bands, Blur, Bounds, Guide, Negatives, Nodata, Overrides, Reading, Role
from msan.progress import OnProgress, share, silent
from msan.raster import Scene, Sources, discover, open_scenes, session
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
        model: A model file, or what `load_model` returned. The bundled one is then scored too.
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
        The verdict and the scores, of each source and of all. Scores are under "result" with a reference, or else
        under "bicubic", "model" and, beside your own model, "bundled".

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
    distance = _lpips(vgg, device) if lpips or vgg else None

    with session():
        found = discover(sources, stack)
        failures = _KeptFailures(len(found))
        scenes = open_scenes(found, reading, failures.add)
        references = open_scenes(discover(reference, stack), reading, failures.add) if reference else []
        if report:
            refuse_to_replace(Path(report), identities(p for s in scenes + references for p in s.paths), overwrite)
        protocol: _AgainstItself | _AgainstReference
        if settings:
            methods = {"model": settings}
            if model:
                methods["bundled"] = Settings.of(chosen_model(None, settings.model.card.look, device, precision), scale)
            protocol = _AgainstItself(methods, overrides, Restoration(add_blur, distance), reading.bands)
            in_words = protocol_in_words(settings, model, overrides, add_blur)
        else:
            protocol = _AgainstReference(
                references, len(scenes) == len(references) == 1, scale, distance, reading.bands
            )
            in_words = f"Each result was compared with its reference, as an enlargement by {scale}."

        sections: list[Section] = []
        crops_each = max(1, min(CROPS // 2 + 1, CROPS // max(1, len(scenes))))
        for number, scene in enumerate(scenes):
            advance = share(progress, "scoring", number, len(scenes), Path(scene.source.path).name)
            with failures.caught():
                sections.append(protocol(scene, crops_each if report and len(sections) < CROPS else 0, advance))

    scored = [section.scored for section in sections]
    mean = _by_method(Scores.mean, [entry.scores for entry in scored])
    evaluation = Evaluation(
        scale=scale,
        sources=scored,
        mean=mean,
        failures=failures.count,
        errors=failures.messages,
        protocol=in_words,
        verdict=verdict.on_all(scored, mean, failures.messages),
    )
    if report:
        write_report(Path(report), evaluation, sections)
    return evaluation


def _lpips(vgg: str | None, device_name: str | None) -> LPIPS:
    device, _ = choose_device(device_name)
    with using(device):
        return LPIPS(vgg, device)


class _KeptFailures(Failures):
    """So that the verdict can say what went wrong."""

    def __init__(self, sources: int) -> None:
        super().__init__(sources)
        self.messages: list[str] = []

    def add(self, error: MsanError) -> None:
        super().add(error)
        self.messages.append(str(error))


class _AgainstItself:
    def __init__(
        self, methods: dict[str, Settings], overrides: Overrides, restoration: Restoration, bands: Bands | None
    ) -> None:
        self.methods, self.restoration, self.bands = methods, restoration, bands
        self.calibrators = {settings.model.uses_sensor: settings.calibrator(overrides) for settings in methods.values()}

    def __call__(self, scene: Scene, crops: int, advance: Advance) -> Section:
        name, names, scale = source_name(scene), band_names(scene, self.bands), self.methods["model"].scale
        layers = [layer for layer in scene.layers if layer.imagery]
        if not any(can_be_reduced(layer, scale) for layer in layers):
            raise MsanError(f"{name} is too small to reduce: it takes {MIN_COARSE * scale} pixels a side.")
        plans = {
            method: Plan(settings, scene, self.calibrators[settings.model.uses_sensor](scene))
            for method, settings in self.methods.items()
        }
        trials = [self.restoration.trial(plans, layer, names, advance) for layer in layers]
        scores = _by_method(Scores.joined, [trial.scores for trial in trials])
        scored = Scored(source=name, scores=scores, verdict=verdict.on_restoration(trials))
        # The pictures show a bundled model too, which needs the sensor measured.
        real = plans["model"]
        shown = replace(real, calibration=plans.get("bundled", real).calibration)
        exhibit = enlargements(shown, names, crops) if crops else None
        return Section(scored, scene.grid, exhibit, real.calibration, real.decisions)


@dataclass(frozen=True)
class _AgainstReference:
    references: Sequence[Scene]
    is_one_pair: bool  # whose names need not match
    scale: int
    lpips: LPIPS | None
    bands: Bands | None

    def __call__(self, scene: Scene, crops: int, advance: Advance) -> Section:
        reference = self.references[0] if self.is_one_pair else namesake(scene, self.references)
        pair, names = overlapping(scene, reference, self.scale), band_names(reference, self.bands)
        scores = score(*pair, names, self.scale, self.lpips, advance=advance)
        scored = Scored(source=source_name(scene), scores={"result": scores}, verdict=verdict.on_comparison(scores))
        return Section(scored, scene.grid, comparisons(*pair, names, crops) if crops else None)


def _by_method(combine: Callable[[list[Scores]], Scores], many: Sequence[dict[str, Scores]]) -> dict[str, Scores]:
    return {method: combine([each[method] for each in many]) for method in (many[0] if many else ())}
