"""Files to files: settle what is written where, refuse what cannot work, and run one job for each scene."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msan import threads
from msan.calibration import Calibrator
from msan.errors import Failures, MsanError
from msan.files import identities, refuse_to_replace
from msan.fingerprint import Fingerprint
from msan.inference.cluster import Cluster
from msan.inference.destinations import Destinations
from msan.inference.job import Advance, Job, Upscaled
from msan.inference.plan import Plan
from msan.inference.settings import Settings
from msan.options import Reading
from msan.progress import OnProgress, Progress, share
from msan.raster import Output, Scene, Source, open_scenes, session, tags_of, with_tags

log = logging.getLogger(__name__)

SMALL = 512**2  # pixels: a scene of so few tiles cannot keep the cores busy by itself


@dataclass(frozen=True)
class Writing:
    """Where results go, and in what form."""

    destinations: Destinations
    cog: bool
    creation_options: Mapping[str, Any]
    overwrite: bool


class Batch:
    """The scenes of one call. One that fails is logged while the rest are done, and the error comes last."""

    def __init__(
        self, sources: Sequence[Source], reading: Reading, calibrator: Calibrator, settings: Settings, writing: Writing
    ) -> None:
        self._calibrator, self._settings, self._writing = calibrator, settings, writing
        self._failures = Failures(len(sources))
        scenes = open_scenes(sources, reading, self._failures.add, with_surroundings=True)
        self._inputs = identities([*(source.path for source in sources), *(p for s in scenes for p in s.paths)])

        creation_options = sorted((name.lower(), str(value)) for name, value in writing.creation_options.items())
        options = reading, calibrator.signature, settings.signature, writing.cog, creation_options
        self._to_do: dict[Scene, Fingerprint] = {}
        for scene in scenes:
            with self._failures.caught():
                if not self._is_done(scene, fingerprint := Fingerprint.of([scene.signature], *options)):
                    self._to_do[scene] = fingerprint

    def describe(self) -> list[Upscaled]:
        return self._unless_failed([job.summary for job in self._jobs(announce=False)])

    def run(self, progress: OnProgress) -> list[Upscaled]:
        scenes, results = list(self._to_do), []
        if len(scenes) > 1 and all(scene.grid.box.area <= SMALL for scene in scenes):
            side_by_side = threads.run((partial(self._run_on_thread, scene) for scene in scenes), len(scenes))
            for number, result in enumerate(side_by_side):
                results += result
                progress(Progress("upscaling", (number + 1) / len(scenes), scenes[number].source.name.name))
        else:
            for number, scene in enumerate(scenes):
                results += self._run(scene, share(progress, "upscaling", number, len(scenes), scene.source.name.name))
        return self._unless_failed(results)

    def run_on(self, cluster: Cluster, progress: OnProgress) -> list[Upscaled]:
        done = [job.summary for job in cluster.run(self._jobs(), len(self._to_do), self._failures, progress)]
        order = {scene.source.path: number for number, scene in enumerate(self._to_do)}
        return self._unless_failed(sorted(done, key=lambda result: order[result.source]))

    def _run(self, scene: Scene, advance: Advance) -> list[Upscaled]:
        with self._failures.caught():
            (job := self._job(scene)).run(advance)
            return [job.summary]
        return []

    def _run_on_thread(self, scene: Scene) -> list[Upscaled]:
        with session():
            return self._run(scene, lambda fraction: None)

    def _unless_failed(self, results: list[Upscaled]) -> list[Upscaled]:
        if count := self._failures.count:
            raise MsanError(f"{count} of {self._failures.sources} sources failed. A rerun does only what is missing.")
        return results

    def _jobs(self, announce: bool = True) -> Iterator[Job]:
        for scene in self._to_do:
            with self._failures.caught():
                yield self._job(scene, announce)

    def _job(self, scene: Scene, announce: bool = True) -> Job:
        settings, writing, fingerprint = self._settings, self._writing, self._to_do[scene]
        paths = writing.destinations.of(scene.source)
        grid = scene.grid.cropped(scene.grid.box, settings.scale)
        tags = with_tags(scene.tags, settings.tags | fingerprint.tags)
        output = Output(scene.bands, paths[0], grid, tags, writing.cog, writing.creation_options)
        output.check_options()
        for path in paths:
            self._check_replaceable(path, fingerprint)
        job = Job.of(Plan(settings, scene, self._calibrator(scene)), fingerprint, output, *paths[1:])
        job.check_space()
        if announce and (decisions := job.plan.decisions):
            name, others = Path(scene.source.path).name, len(scene.source.members[1:])
            log.info("%s", "\n  ".join([f"{name} and {others} more:" if others else f"{name}:", *decisions]))
        return job

    def _check_replaceable(self, path: Path, fingerprint: Fingerprint) -> None:
        earlier = self._earlier(path)
        if earlier and earlier != fingerprint and not self._writing.overwrite:
            difference = fingerprint.difference(earlier)
            raise MsanError(f"{path} exists, made {difference}. Write elsewhere, or pass --overwrite to replace it.")
        refuse_to_replace(path, self._inputs, self._writing.overwrite or earlier == fingerprint)

    def _earlier(self, path: Path) -> Fingerprint | None:
        """That of the result which an earlier run left in an output folder, if there is one."""
        if not self._writing.destinations.is_folder or identities([path]) & self._inputs:
            return None
        return Fingerprint.from_tags(tags_of(path))

    def _is_done(self, scene: Scene, fingerprint: Fingerprint) -> bool:
        paths = self._writing.destinations.of(scene.source)
        if done := not self._writing.overwrite and all(self._earlier(path) == fingerprint for path in paths):
            log.info("%s is already done.", paths[0])
        return done
