"""What a run leaves in its folder: a checkpoint, each stage's model, and a log for TensorBoard."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from msan.errors import MsanError
from msan.files import claimed
from msan.model import Model, save_model
from msan.training.checkpoint import State
from msan.training.identity import RunIdentity

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.pt"


def folder_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.run")


@dataclass
class RunFolder:
    output: Path
    state: State
    board: SummaryWriter

    def record(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.board.add_scalar(name, value, self.state.step)

    def show(self, picture: Tensor) -> None:
        self.board.add_image("validation/bicubic_result_reference", picture, self.state.step)

    def save_state(self) -> None:
        self.state.save(folder_of(self.output) / CHECKPOINT)

    def save_stage(self, name: str, model: Model) -> None:
        save_model(model, folder_of(self.output) / f"{name}.safetensors")

    def finish(self, model: Model) -> None:
        save_model(model, self.output)
        (folder_of(self.output) / CHECKPOINT).unlink()


def bands_of_unfinished(output: Path, identity: RunIdentity) -> int | None:
    """A run that is resumed keeps its network, which an earlier release may have built."""
    path = folder_of(output) / CHECKPOINT
    return state.bands if path.exists() and identity.owns(state := State.load(path)) else None


@contextmanager
def open_run_folder(output: Path, identity: RunIdentity, bands: int, overwrite: bool) -> Iterator[RunFolder]:
    """Holds the folder against other runs. Its state is that of the same command's checkpoint, if there is one."""
    folder = folder_of(output)
    try:
        with claimed(folder, output):
            state = _state(folder, identity, bands, overwrite)
            with SummaryWriter(str(folder), purge_step=state.step + 1, flush_secs=10) as board:
                yield RunFolder(output, state, board)
    except OSError as error:
        raise MsanError(f"Cannot write in {folder}: {error.strerror}. The same command resumes.") from error


def _state(folder: Path, identity: RunIdentity, bands: int, overwrite: bool) -> State:
    if (folder / CHECKPOINT).exists():
        state = State.load(folder / CHECKPOINT)
        if identity.owns(state):
            log.info("Resuming from step %d.", state.step)
            return replace(state, fingerprint=identity.key)
        if not overwrite:
            raise MsanError(
                f"{folder} holds an unfinished run with other imagery or settings, or imagery that has since changed. "
                "Repeat that command to finish it, or pass --overwrite to discard it."
            )
    for old_log in folder.glob("events.out.tfevents.*"):
        old_log.unlink()
    return State(identity.key, bands)
