"""The one loop that runs every recipe."""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from torch.utils.tensorboard import SummaryWriter

from msan.model import Model, save_model
from msan.progress import OnProgress, Progress
from msan.training.checkpoint import State
from msan.training.learner import Learner, Materials
from msan.training.recipe import Stage
from msan.training.validation import Validation

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.pt"
SAVE_SECONDS = 20
CHECKS = 10  # validations in a stage, and one more every CHECK_STEPS
CHECK_STEPS = 1_000
MAX_SETBACKS = 3


class Budget(NamedTuple):
    amount: float
    unit: Literal["steps", "seconds"]


@dataclass
class Loop:
    model: Model
    materials: Materials
    budget: Budget
    state: State
    folder: Path
    started: float  # by the monotonic clock, as if the run had never been interrupted
    progress: OnProgress

    def run(self) -> None:
        """Leave the model with the weights to keep."""
        state, stages = self.state, self.materials.recipe.active
        self._validation = Validation(self.model, self.materials)
        self._saved = time.monotonic()
        total = sum(stage.steps for stage in stages.values())
        with SummaryWriter(str(self.folder), purge_step=state.step + 1, flush_secs=10) as self._board:
            if not state.kept:
                self._keep(self._validation.gain())
                state.first_gain = state.kept_gain
            done = 0
            for index, (name, stage) in enumerate(stages.items()):
                done += stage.steps
                if index == state.stage:
                    self._run_stage(name, stage, end=self.budget.amount * done / total)
                    self.model.load_state_dict(state.kept)
                    save_model(self.model, self.folder / f"{name}.safetensors")
                    state.stage, state.learner = index + 1, {}
                    self._save()
        self.model.load_state_dict(state.kept)

    def _run_stage(self, name: str, stage: Stage, end: float) -> None:
        state = self.state
        self.model.load_state_dict(state.kept)
        learner = Learner(self.model, stage, self.materials)
        if state.learner:
            learner.load_state_dict(state.learner)
        else:
            state.stage_start, state.stage_gain, state.checks, state.setbacks = (
                self._spent,
                state.kept_gain,
                0,
                0,
            )
        end = round(end) if self.budget.unit == "steps" else end

        def fraction() -> float:
            return (
                min(1, (self._spent - state.stage_start) / (end - state.stage_start)) if end > state.stage_start else 1
            )

        while (before := fraction()) < 1 and state.setbacks < MAX_SETBACKS:
            losses = learner.learn(state.step, stage.rate_factor(before) * 0.5**state.setbacks)
            state.step += 1
            for loss, value in losses.items():
                if state.step <= 100 or state.step % 10 == 0:
                    self._board.add_scalar(f"loss/{loss}", value, state.step)

            sound = math.isfinite(sum(losses.values()))
            checks = math.floor(fraction() * CHECKS)
            if sound and (checks > state.checks or state.step % CHECK_STEPS == 0):
                state.checks, sound = checks, self._check(stage)
            if not sound:
                state.setbacks += 1
                next_move = "ends there" if state.setbacks == MAX_SETBACKS else "goes on at half the rate"
                log.warning("The %s stage diverged. It returns to its last good weights and %s.", name, next_move)
                self.model.load_state_dict(state.kept)
                learner = Learner(self.model, stage, self.materials)

            if time.monotonic() - self._saved > SAVE_SECONDS:
                state.learner = learner.state_dict()
                self._save()
            status = f"step {state.step}, {state.kept_gain:+.2f} dB over bicubic"
            self.progress(Progress("training", min(1, self._spent / self.budget.amount), f"{name}, {status}"))

    def _check(self, stage: Stage) -> bool:
        """Validate, and keep the weights if they deserve it. False if they have diverged."""
        gain = self._validation.gain()
        self._board.add_scalar("validation/gain_db", gain, self.state.step)
        if not math.isfinite(gain) or (stage.tolerance and gain < self.state.stage_gain - stage.tolerance):
            return False
        self._board.add_image("validation/bicubic_result_reference", self._validation.picture(), self.state.step)
        if stage.keep == "last" or gain > self.state.kept_gain:
            self._keep(gain)
        return True

    def _keep(self, gain: float) -> None:
        self.state.kept = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        self.state.kept_gain = gain

    def _save(self) -> None:
        self.state.seconds = time.monotonic() - self.started
        self.state.save(self.folder / CHECKPOINT)
        self._saved = time.monotonic()

    @property
    def _spent(self) -> float:
        return self.state.step if self.budget.unit == "steps" else time.monotonic() - self.started
