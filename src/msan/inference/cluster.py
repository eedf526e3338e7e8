"""Run jobs on a Dask cluster. Workers read and write the files themselves, so no pixel passes through the client."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any

from msan.errors import Failures, MsanError, needing
from msan.inference.job import Job
from msan.memory import reusing_memory
from msan.model import Precision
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


@dataclass(frozen=True)
class Cluster:
    client: "Client"
    device: str | None  # each worker resolves these for itself
    precision: Precision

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
        from distributed import KilledWorker, as_completed

        finished, fraction = as_completed(loop=self.client.loop), 0.0
        owners: dict[Future, tuple[Job, float, bool]] = {}
        jobs, running = iter(jobs), 0
        try:
            while True:
                room = JOBS_AHEAD * max(1, sum(self.client.nthreads().values())) - running
                for _, job in zip(range(room), jobs, strict=False):
                    futures = self._submit(job)
                    owners |= {future: (job, 1 / len(futures), future is futures[-1]) for future in futures}
                    finished.update(futures)
                    running += 1
                if not running:
                    return
                job, share, is_last = owners.pop(future := next(finished))
                fraction += share / count
                progress(Progress("upscaling", min(1, round(fraction, 9)), job.output.path.name))
                if is_last:  # it depends on the others, so it carries their errors
                    running -= 1
                    with failures.caught():
                        try:
                            future.result()
                        except KilledWorker as error:
                            remedy = "Give each thread 1 GB, and repeat the command."
                            raise MsanError(f"Workers kept dying on {job.output.path}. {remedy}") from error
                        except CancelledError as error:
                            raise MsanError(f"The scheduler dropped {job.output.path}. Repeat the command.") from error
                        yield job
        finally:
            self.client.cancel(list(owners))

    def _submit(self, job: Job) -> list["Future"]:
        def submit(*call: Any) -> "Future":
            return self.client.submit(*call, pure=False)

        job = job.split()
        missing = [box for box in job.boxes if not job.is_done(box)]
        # Sent once, and as a task, which unlike scattered data outlives the worker that holds it.
        held = submit(bytes, pickle.dumps(job))
        if len(job.boxes) == 1 and not job.has_vrt:
            return [submit(_work, held, None, self.device, self.precision)]
        if len(missing) < len(job.boxes):
            log.info("%s: %d of %d parts are left to do.", job.output.path.name, len(missing), len(job.boxes))
        parts = [submit(_work, held, list(box), self.device, self.precision) for box in missing]
        return [*parts, submit(_join, held, parts)]


def _sees(path: str) -> bool:
    return os.access(path, os.F_OK)


def _work(held: bytes, box: list[int] | None, device: str | None, precision: Precision) -> None:
    job: Job = pickle.loads(held)
    job = replace(job, plan=job.plan.placed(device, precision))
    with session(), reusing_memory():
        if box:
            job.run_part(Box(*box))
        else:
            job.run()


def _join(held: bytes, parts: list[None]) -> None:
    with session():
        pickle.loads(held).join()
