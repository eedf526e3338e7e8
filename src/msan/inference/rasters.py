"""Files to files: settle what is written where, refuse what cannot work, and run one job for each scene."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msan.errors import Failures, MsanError
from msan.files import StrPath, identities, refuse_to_replace
from msan.inference import local
from msan.inference.cluster import Cluster
from msan.inference.destinations import Destinations
from msan.inference.job import Advance, Job
from msan.inference.plan import Plan
from msan.inference.request import Request
from msan.options import Sources, asked, listed
from msan.progress import OnProgress, Progress, share
from msan.raster import Output, Scene, discover, open_scenes, session, tags_of, with_tags

log = logging.getLogger(__name__)

SMALL = 512**2  # pixels: a scene of so few tiles cannot keep the cores busy by itself


@dataclass(frozen=True)
class Upscaled:
    """One output, and what was decided about its source. Its text is what `--dry-run` prints."""

    source: str
    path: Path
    description: str
    decisions: list[str]

    @classmethod
    def of(cls, job: Job) -> "Upscaled":
        output, plan = job.output, job.plan
        validity = ([] if output.nodata is None else [f"nodata {output.nodata:g}"]) + ["masked"] * output.has_mask
        size = f"{output.size / 1e6:,.1f} MB before compression"
        description = ", ".join([str(output.grid), f"{len(output.bands)} x {output.dtype}", *validity, size])
        return cls(plan.scene.source.path, output.path, description, plan.decisions)

    def __str__(self) -> str:
        return "\n  ".join([f"{self.source} -> {self.path}", self.description, *self.decisions])


class Rasters:
    """The scenes of one call. One that fails is logged while the rest are done, and the error comes last."""

    def __init__(
        self,
        request: Request,
        sources: Sources,
        output: StrPath,
        uncertainty: StrPath | None,
        cog: bool,
        co: Mapping[str, Any],
        overwrite: bool,
    ) -> None:
        self._request, self._cog, self._co, self._overwrite = request, cog, co, overwrite
        options = repr((asked(request.reading), cog, sorted(co.items())))
        self._tags = request.tags | {"MSAN_OPTIONS": hashlib.sha256(options.encode()).hexdigest()[:12]}
        given, stack = listed(sources), request.reading.get("stack")
        found = discover(given, exclude=[Path(path) for path in (output, uncertainty) if path])
        separate = found[:1] if stack else found
        self._places = Destinations(separate, output, uncertainty, Path(given[0]).is_dir() and not stack)
        self._failures = Failures(len(separate))
        scenes = list(open_scenes(found, request.reading, self._failures.add))
        self._inputs = identities([*(source.path for source in found), *(path for s in scenes for path in s.paths)])
        self._scenes = [scene for scene in scenes if not self._is_done(scene)]
        self._calibrator = request.calibrator()

    def describe(self) -> list[Upscaled]:
        return self._results([Upscaled.of(job) for job in self._jobs(announce=False)])

    def run(self, progress: OnProgress) -> list[Upscaled]:
        count, results = len(self._scenes), []
        if count > 1 and all(scene.grid.box.area <= SMALL for scene in self._scenes):
            for number, result in enumerate(local.run((partial(self._run_small, s) for s in self._scenes), count), 1):
                results += result
                progress(Progress("upscaling", number / count, self._scenes[number - 1].source.name.name))
        else:
            for number, scene in enumerate(self._scenes):
                results += self._run(scene, share(progress, "upscaling", number, count, scene.source.name.name))
        return self._results(results)

    def run_on(self, cluster: Cluster, progress: OnProgress) -> list[Upscaled]:
        done = cluster.run(self._jobs(), len(self._scenes), self._failures, progress)
        order = {scene.source.path: number for number, scene in enumerate(self._scenes)}
        return self._results(sorted(map(Upscaled.of, done), key=lambda result: order[result.source]))

    def _run(self, scene: Scene, advance: Advance) -> list[Upscaled]:
        with self._failures.caught():
            (job := self._job(scene)).run(advance)
            return [Upscaled.of(job)]
        return []

    def _run_small(self, scene: Scene) -> list[Upscaled]:
        with session():  # GDAL's settings belong to a thread
            return self._run(scene, lambda fraction: None)

    def _results(self, results: list[Upscaled]) -> list[Upscaled]:
        if count := self._failures.count:
            raise MsanError(f"{count} of {self._failures.sources} sources failed. A rerun does only what is missing.")
        return results

    def _jobs(self, announce: bool = True) -> Iterator[Job]:
        for scene in self._scenes:
            with self._failures.caught():
                yield self._job(scene, announce)

    def _job(self, scene: Scene, announce: bool = True) -> Job:
        request, paths = self._request, self._places.of(scene.source)
        grid = scene.grid.cropped(scene.grid.box, request.scale)
        output = Output(scene.bands, paths[0], grid, with_tags(scene.tags, self._tags), self._cog, self._co)
        output.check_options()
        for path in paths:
            refuse_to_replace(path, self._inputs, self._overwrite or self._is_ours(path))
        plan = Plan(request, scene, self._calibrator(scene))
        job = Job.described(plan, output, *paths[1:])
        job.check_space()
        for decision in plan.decisions if announce else []:
            log.info("%s: %s", Path(scene.source.path).name, decision)
        return job

    def _is_ours(self, path: Path) -> bool:
        """Whether a folder's file is what an earlier run of this job left."""
        return self._places.is_folder and self._tags.items() <= tags_of(path).items()

    def _is_done(self, scene: Scene) -> bool:
        paths = self._places.of(scene.source)
        if done := not self._overwrite and all(map(self._is_ours, paths)) and not identities(paths) & self._inputs:
            log.info("%s is already done.", paths[0])
        return done
