"""A plan and the files that its results go to, written at once or in parts."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from msan import threads
from msan.fingerprint import Fingerprint, digest
from msan.inference.plan import Plan, Result, Task
from msan.raster import Box, Output, Parts, with_tags

Advance = Callable[[float], None]

PART_TILES = 4  # a side, as near as the scale allows


@dataclass(frozen=True)
class Upscaled:
    """One output, and what was decided about its source. Its text is what `--dry-run` prints."""

    source: str
    path: Path
    description: str
    decisions: list[str]

    def __str__(self) -> str:
        return "\n  ".join([f"{self.source} -> {self.path}", self.description, *self.decisions])


@dataclass(frozen=True)
class Job:
    plan: Plan
    fingerprint: Fingerprint
    part_side: int  # settled here, since a worker's device may take other tiles
    output: Output
    uncertainty: Output | None = None

    @classmethod
    def of(cls, plan: Plan, fingerprint: Fingerprint, output: Output, uncertainty: Path | None = None) -> "Job":
        """With tags that say how each band was treated."""
        bands, blurs, guided = list(output.bands), plan.undone_blurs, plan.guided_bands
        for position, calibration in plan.enlarged_bands.items():
            applied = {
                "MSAN_BLUR": f"{blurs.get(position, 0):.3f}",
                "MSAN_NOISE": f"{calibration.noise_in_data_units:.4g}",
                "MSAN_STRENGTH": f"{calibration.strength:.2f}",
            }
            if position in guided:
                applied["MSAN_GUIDED_BY"] = plan.settings.guided_model.identity
            bands[position] = replace(bands[position], tags=with_tags(bands[position].tags, applied))
        part_side = plan.full_tile_side * plan.scale * (PART_TILES // plan.scale)
        job = cls(plan, fingerprint, part_side, replace(output, bands=bands))
        if not uncertainty:
            return job
        uncertainties = [bands[position].as_uncertainty() for position in sorted(plan.calibration)]
        return replace(job, uncertainty=replace(output, path=uncertainty, bands=uncertainties, options={}))

    @property
    def outputs(self) -> list[Output]:
        return [self.output, self.uncertainty] if self.uncertainty else [self.output]

    @property
    def has_vrt(self) -> bool:
        return any(output.driver == "VRT" for output in self.outputs)

    @property
    def summary(self) -> Upscaled:
        output = self.output
        validity = ([] if output.nodata is None else [f"nodata {output.nodata:g}"]) + ["masked"] * output.has_mask
        size = f"{output.size / 1e6:,.1f} MB before compression"
        description = ", ".join([str(output.grid), f"{len(output.bands)} x {output.dtype}", *validity, size])
        return Upscaled(self.plan.scene.source.path, output.path, description, self.plan.decisions)

    def check_space(self) -> None:
        for output in self.outputs:
            output.check_space(fmean(band.valid_share for band in self.plan.calibration.values()))

    def run(self, advance: Advance = lambda fraction: None) -> None:
        if not self.has_vrt:
            self._write(advance)
            return
        boxes = self.part_boxes
        with self.claiming_parts():
            for number, box in enumerate(boxes, 1):
                self.run_part(box)
                advance(number / len(boxes))
            self.join()

    def _write(self, advance: Advance) -> None:
        whole, done = self.output.grid.box, 0
        uncertainty_band = {position: n for n, position in enumerate(sorted(self.plan.calibration))}
        tasks = (partial(self._encoded, task) for task in self.plan.tasks(whole, with_mask=self.output.has_mask))
        with ExitStack() as stack:
            writer = stack.enter_context(self.output.writing())
            uncertainty_writer = self.uncertainty and stack.enter_context(self.uncertainty.writing())
            results = stack.enter_context(closing(threads.run(tasks, self.plan.tiles_at_once(whole))))
            for box, bands, pixels, uncertainty, mask in results:
                if bands:
                    writer.write(box, bands, pixels.values)
                if mask is not None:
                    writer.write_mask(box, mask)
                if uncertainty_writer and uncertainty is not None:
                    uncertainty_writer.write(box, [uncertainty_band[position] for position in bands], uncertainty)
                done += pixels.values.size
                advance(done / (whole.area * len(self.output.bands)))

    def _encoded(self, task: Task) -> Result:
        result = task()
        if outline := self.plan.scene.outline:
            result = result.hiding(~outline.covering(self.output.grid.cropped(result.box)))
        return result._replace(pixels=self.output.store(result.pixels, result.bands))

    @property
    def part_boxes(self) -> list[Box]:
        return list(self.output.grid.box.tiles(self.part_side))

    @contextmanager
    def claiming_parts(self) -> Iterator[None]:
        with ExitStack() as stack:
            for parts in self._parts:
                stack.enter_context(parts.claimed())
            yield

    def has_part(self, box: Box) -> bool:
        return all(parts.of(box).is_written() for parts in self._parts)

    def run_part(self, box: Box) -> None:
        if not self.has_part(box):
            plan = replace(self.plan, scene=self.plan.scene.cropped(box.reduced(self.plan.scale)))
            Job(plan, self.fingerprint, self.part_side, *(parts.of(box) for parts in self._parts)).run()

    def join(self) -> None:
        for parts in reversed(self._parts):  # the result comes last, so that it never appears alone
            parts.join(self.part_boxes)

    @property
    def _parts(self) -> list[Parts]:
        return [Parts(output, digest(self.fingerprint, self.part_side)) for output in self.outputs]
