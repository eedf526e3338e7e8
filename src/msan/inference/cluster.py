"""Run jobs on a Dask cluster. Workers read and write the files themselves, so no pixel passes through the client."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any, NamedTuple

from msan.errors import Failures, MsanError, needing
from msan.inference.job import Job
from msan.progress import OnProgress, Progress
from msan.raster import Box, session

if TYPE_CHECKING:
    from distributed import Client, Future

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10
JOBS_AHEAD = 2  # for each thread of the cluster, so that thousands of rasters do not fill the scheduler


@contextmanager
def connected(scheduler: "str | Client") -> Iterator["Client"]:
    with needing("dask", "--scheduler"):
        from distributed import Client
    if not isinstance(scheduler, str):
        yield scheduler
        return
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MsanError(f"Cannot reach a scheduler: {error}. Start one with `dask scheduler`.") from error
    with client:
        yield client


class Submitted(NamedTuple):
    job: Job
    futures: list["Future"]  # the last depends on the others, so it carries their errors
    claim: ExitStack  # on the job's parts


@dataclass(frozen=True)
class Cluster:
    client: "Client"

    def check_shared(self, output: Path) -> None:
        if not self.client.nthreads():
            log.warning("The scheduler has no worker yet. Waiting for `dask worker`.")
            self.client.wait_for_workers(1)
        folder = next(folder for folder in (output, *output.parents) if folder.is_dir())
        with NamedTemporaryFile(dir=folder, prefix=".msan-") as probe:
            try:
                sees = self.client.run(_sees, probe.name)
            except ImportError as error:
                raise MsanError(f"A worker cannot run msan: {error}. Install the same version there.") from error
        if blind := [worker for worker, seen in sees.items() if not seen]:
            raise MsanError(f"The worker {blind[0]} does not see {folder}. Write to a file system that all share.")

    def run(self, jobs: Iterable[Job], count: int, failures: Failures, progress: OnProgress) -> Iterator[Job]:
        """Yield each job as it is finished."""
        from distributed import as_completed

        finished, fraction = as_completed(loop=self.client.loop), 0.0
        owners: dict[Future, Submitted] = {}
        jobs, running = iter(jobs), 0
        try:
            while True:
                room = JOBS_AHEAD * max(1, sum(self.client.nthreads().values()))
                while running < room and (job := next(jobs, None)):
                    with failures.caught():
                        submitted = self._submit(job)
                        owners |= dict.fromkeys(submitted.futures, submitted)
                        finished.update(submitted.futures)
                        running += 1
                if not running:
                    return
                future = next(finished)
                job, futures, claim = owners[future]
                fraction += 1 / len(futures) / count
                progress(Progress("upscaling", min(1, round(fraction, 9)), job.output.path.name))
                del owners[future]
                if future is futures[-1]:
                    running -= 1
                    with failures.caught(), claim:
                        _raise_any_failure(future, job.output.path)
                        yield job
        finally:
            self.client.cancel(list(owners))
            for submitted in owners.values():
                submitted.claim.close()

    def _submit(self, job: Job) -> Submitted:
        def submit(*call: Any) -> "Future":
            return self.client.submit(*call, pure=False)

        light = replace(job, plan=replace(job.plan, scene=job.plan.scene.narrowed(job.plan.halo)))
        # Sent once, and as a task, which unlike scattered data outlives the worker that holds it.
        pickled = submit(bytes, pickle.dumps(light))
        boxes = job.part_boxes
        if len(boxes) == 1 and not job.has_vrt:
            return Submitted(job, [submit(_work, pickled, None)], ExitStack())
        with ExitStack() as claim:
            claim.enter_context(job.claiming_parts())
            missing = [box for box in boxes if not job.has_part(box)]
            if len(missing) < len(boxes):
                log.info("%s: %d of %d parts are left to do.", job.output.path.name, len(missing), len(boxes))
            parts = [submit(_work, pickled, list(box)) for box in missing]
            return Submitted(job, [*parts, submit(_join, pickled, parts)], claim.pop_all())


def _raise_any_failure(future: "Future", output: Path) -> None:
    from distributed import KilledWorker

    try:
        future.result()
    except KilledWorker as error:
        raise MsanError(f"Workers kept dying on {output}. Give each thread 1 GB, and repeat the command.") from error
    except CancelledError as error:
        raise MsanError(f"The scheduler dropped {output}. Repeat the command.") from error


def _sees(path: str) -> bool:
    return os.access(path, os.F_OK)


def _work(pickled: bytes, box: list[int] | None) -> None:
    job: Job = pickle.loads(pickled)
    job = replace(job, plan=job.plan.placed())
    with session():
        if box:
            job.run_part(Box(*box))
        else:
            job.run()


def _join(pickled: bytes, parts: list[None]) -> None:
    with session():
        pickle.loads(pickled).join()
