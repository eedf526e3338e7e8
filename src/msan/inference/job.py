"""A plan and the files that its results go to, written at once or in parts."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from msan.inference import local
from msan.inference.plan import Plan, Result, Task
from msan.raster import Box, Output, Parts, Pixels, with_tags

Advance = Callable[[float], None]


@dataclass(frozen=True)
class Job:
    plan: Plan
    output: Output
    errors: Output | None = None
    boxes: Sequence[Box] = ()  # of its parts, once it is split
    key: str = ""

    @classmethod
    def described(cls, plan: Plan, output: Output, error_path: Path | None = None) -> "Job":
        """With tags that say how each band was treated."""
        bands = list(output.bands)
        for position, entry in plan.calibration.items():
            used = {
                "MSAN_BLUR": f"{entry.blur_to_undo(plan.scale, plan.request.reading):.3f}",
                "MSAN_NOISE": f"{entry.noise_in_data_units:.4g}",
                "MSAN_STRENGTH": f"{entry.strength:.2f}",
            }
            bands[position] = replace(bands[position], tags=with_tags(bands[position].tags, used))
        output = replace(output, bands=bands)
        errors = [bands[position].as_error() for position in sorted(plan.calibration)]
        return cls(plan, output, replace(output, path=error_path, bands=errors, options={}) if error_path else None)

    @property
    def outputs(self) -> list[Output]:
        return [self.output, self.errors] if self.errors else [self.output]

    @property
    def has_vrt(self) -> bool:
        return any(output.driver == "VRT" for output in self.outputs)

    def check_space(self) -> None:
        for output in self.outputs:
            output.check_space(fmean(band.valid_share for band in self.plan.calibration.values()))

    def run(self, advance: Advance = lambda fraction: None) -> None:
        if not self.has_vrt:
            self._write(advance)
            return
        job = self.split()
        for number, box in enumerate(job.boxes, 1):
            job.run_part(box)
            advance(number / len(job.boxes))
        job.join()

    def split(self) -> "Job":
        """Into parts of about four tiles a side, under a key that changes with whatever shapes their pixels."""
        plan, output = self.plan, self.output
        boxes = list(output.grid.box.tiles(plan.tile_side * plan.scale * (4 // plan.scale)))
        stats = (Path(path).stat() for path in plan.scene.paths if os.access(path, os.F_OK))
        source = plan.scene.source.name, [(stat.st_size, stat.st_mtime_ns) for stat in stats]
        # Tags hold the model, the options, and the calibration to the digits that machines agree on.
        tags = output.tags, [band.tags for band in output.bands]
        levels = [(band.low, band.span) for band in plan.calibration.values()]
        facts = source, boxes, str(output.grid), tags, levels
        return replace(self, boxes=boxes, key=hashlib.sha256(repr(facts).encode()).hexdigest()[:12])

    def is_done(self, box: Box) -> bool:
        return all(parts.of(box).path.exists() for parts in self._parts)

    def run_part(self, box: Box) -> None:
        if not self.is_done(box):
            plan = replace(self.plan, scene=self.plan.scene.cropped(box.reduced(self.plan.scale)))
            output, *errors = (parts.of(box) for parts in self._parts)
            Job(plan, output, errors[0] if errors else None).run()

    def join(self) -> None:
        for parts in reversed(self._parts):
            parts.join(self.boxes)

    @property
    def _parts(self) -> list[Parts]:
        return [Parts(output, self.key) for output in self.outputs]

    def _write(self, advance: Advance) -> None:
        whole = self.output.grid.box
        error_band = {position: n for n, position in enumerate(sorted(self.plan.calibration))}
        tasks = (partial(self._stored, task) for task in self.plan.tasks(whole, self.output.has_mask))
        with ExitStack() as stack:
            writer = stack.enter_context(self.output.writing())
            errors = self.errors and stack.enter_context(self.errors.writing())
            done = 0
            for result in stack.enter_context(closing(local.run(tasks, whole.reduced(self.plan.tile_side).area))):
                box, bands, (values, _), error, mask = result
                if bands:
                    writer.write(box, bands, values)
                if mask is not None:
                    writer.write_mask(box, mask)
                if errors and error is not None:
                    errors.write(box, [error_band[position] for position in bands], error)
                done += values.size
                advance(done / (whole.area * len(self.output.bands)))

    def _stored(self, task: Task) -> Result:
        result = task()
        return result._replace(pixels=Pixels(self.output.encode(result.pixels), result.pixels.valid))
