"""`msan.upscale`: settle what is written where, refuse what cannot work, and run one job for each scene."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

from msan.calibration import Calibrator, findings
from msan.errors import Failures, MsanError
from msan.files import StrPath, identities, refuse_to_replace
from msan.inference.destinations import Destinations
from msan.inference.job import Job
from msan.model import Consistent, Look, Model, Precision, ready_model
from msan.options import Reading, Sources, checked, listed
from msan.progress import OnProgress, share, silent
from msan.raster import Output, discover, open_scenes, session, tags_of

log = logging.getLogger(__name__)

MIN_TILE, MAX_TILE = 8, 4096


@dataclass(frozen=True)
class Upscaled:
    """One output, and what was decided about its source. Its text is what `--dry-run` prints."""

    source: str
    path: Path
    description: str
    decisions: list[str]

    def __str__(self) -> str:
        return "\n  ".join([f"{self.source} -> {self.path}", self.description, *self.decisions])


def upscale(
    sources: Sources,
    output: StrPath,
    *,
    scale: int | None = None,
    model: StrPath | Model | None = None,
    look: Look | None = None,
    uncertainty: StrPath | None = None,
    cog: bool = False,
    co: Mapping[str, Any] | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    tile: int | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: OnProgress = silent,
    **reading: Unpack[Reading],
) -> list[Upscaled]:
    """Write each source `scale` times finer, in the same place, and return what was written.

    Several sources go to a folder. One that fails is logged while the rest are done, and the error comes last.
    """
    reading = checked(reading)
    if tile is not None and not MIN_TILE <= tile <= MAX_TILE:
        raise MsanError(f"--tile is from {MIN_TILE} to {MAX_TILE} input pixels, not {tile}.")
    network = ready_model(model, look, device, precision)
    scale = network.card.scale_for(scale)
    if uncertainty and not isinstance(network, Consistent):
        raise MsanError("A model from the paper's recipe has no uncertainty. Leave out --uncertainty.")

    with session():
        given = listed(sources)
        found = discover(given, exclude=[Path(path) for path in (output, uncertainty) if path])
        separate = found[:1] if reading.get("stack") else found
        from_folder = Path(given[0]).is_dir() and not reading.get("stack")
        places = Destinations(separate, output, uncertainty, from_folder)
        failures = Failures(len(separate))
        scenes = list(open_scenes(found, reading, failures.add))
        inputs = identities([*(source.path for source in found), *(path for s in scenes for path in s.paths)])
        calibrator = Calibrator(reading, estimate=isinstance(network, Consistent))
        provenance = _provenance(network, scale)

        results = []
        for number, scene in enumerate(scenes):
            paths = places.of(scene.source)
            ours = [path for path in paths if provenance.items() <= tags_of(path).items()]
            if places.is_folder and not overwrite and ours == paths and not identities(paths) & inputs:
                log.info("%s is already done.", paths[0])
                continue
            with failures.caught():
                grid = scene.grid.cropped(scene.grid.box, scale)
                target = Output(paths[0], grid, scene.bands, scene.tags, cog, co or {})
                target.check_options()
                for path in paths:
                    refuse_to_replace(path, inputs, overwrite or (places.is_folder and path in ours))
                job = Job(scene, network, scale, calibrator(scene), reading, target, *paths[1:]).tagged(provenance)
                job.check_space()
                result = _described(job)
                if not dry_run:
                    for decision in result.decisions:
                        log.info("%s: %s", Path(scene.source.path).name, decision)
                    job.run(tile, share(progress, "upscaling", number, len(scenes), paths[0].name))
                results.append(result)
    if failures.count:
        raise MsanError(f"{failures.count} of {len(separate)} sources failed. A rerun does only what is missing.")
    return results


def _provenance(model: Model, scale: int) -> dict[str, str]:
    sharp = model.card.look == "sharp"
    return {
        "MSAN_VERSION": version("msan"),
        "MSAN_MODEL": model.identity,
        "MSAN_SCALE": str(scale),
        "MSAN_LOOK": "sharp: fine texture is synthesised" if sharp else "faithful",
    }


def _described(job: Job) -> Upscaled:
    output = job.output
    validity = ([] if output.nodata is None else [f"nodata {output.nodata:g}"]) + ["masked"] * output.has_mask
    size = f"{output.size / 1e6:,.1f} MB before compression"
    description = ", ".join([str(output.grid), f"{len(output.bands)} x {output.dtype}", *validity, size])
    decisions = job.scene.notes + findings(job.scene, job.calibration, job.scale, job.reading)
    return Upscaled(job.scene.source.path, output.path, description, decisions)
