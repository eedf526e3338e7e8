"""The one loop that runs every recipe."""

import logging
import math
import time
from dataclasses import dataclass

from msan.model import Model
from msan.progress import OnProgress, Progress
from msan.training.checkpoint import State
from msan.training.learner import Learner
from msan.training.recipe import Budget, Stage
from msan.training.run_folder import RunFolder
from msan.training.setup import Setup
from msan.training.validation import Validation

log = logging.getLogger(__name__)

SAVE_SECONDS = 20
CHECKS = 10  # validations in a stage, and one more every CHECK_STEPS
CHECK_STEPS = 1_000
MAX_SETBACKS = 3  # each halves the learning rate
LOG_ALL_UNTIL, LOG_STEPS = 100, 10  # losses are logged at each of the first steps, and then at every tenth


@dataclass
class Loop:
    model: Model
    setup: Setup
    budget: Budget
    state: State
    folder: RunFolder | None  # the leader has it
    started: float  # by the monotonic clock, as if the run had never been interrupted
    progress: OnProgress

    def run(self) -> None:
        """Leave the model with the weights to keep."""
        state, stages = self.state, self.setup.recipe.active
        self._validation = Validation(self.model, self.setup)
        self._tick()
        self._saved = state.seconds
        if not state.kept:
            self._keep(self._gain())
            state.first_gain = state.kept_gain
        total, done = sum(stage.steps for stage in stages.values()), 0
        for index, (name, stage) in enumerate(stages.items()):
            done += stage.steps
            if index == state.stage:
                self._run_stage(name, stage, end=self.budget.amount * done / total)
                self.model.load_state_dict(state.kept)
                state.stage, state.learner = index + 1, {}
                if self.folder:
                    self.folder.save_stage(name, self.model)
                    self.folder.save_state()
        self.model.load_state_dict(state.kept)

    def _run_stage(self, name: str, stage: Stage, end: float) -> None:
        state = self.state
        self.model.load_state_dict(state.kept)
        learner = Learner(self.model, stage, self.setup)
        if state.learner:
            learner.load_state_dict(state.learner)
        else:
            self._tick()
            state.stage_start, state.stage_gain = self._spent, state.kept_gain
            state.checks = state.setbacks = 0
        end = round(end) if self.budget.unit == "steps" else end

        def fraction() -> float:
            length = end - state.stage_start
            return min(1, (self._spent - state.stage_start) / length) if length > 0 else 1

        while (before := fraction()) < 1 and state.setbacks < MAX_SETBACKS:
            losses = learner.learn(state.step, stage.learning_rate_factor(before) * 0.5**state.setbacks)
            state.step += 1
            self._tick()
            if self.folder and (state.step <= LOG_ALL_UNTIL or state.step % LOG_STEPS == 0):
                self.folder.record({f"loss/{loss}": value for loss, value in losses.items()})

            is_stable = math.isfinite(sum(losses.values()))
            checks = math.floor(fraction() * CHECKS)
            if is_stable and (checks > state.checks or state.step % CHECK_STEPS == 0):
                state.checks, is_stable = checks, self._check(stage)
            if not is_stable:
                state.setbacks += 1
                next_move = "ends there" if state.setbacks == MAX_SETBACKS else "goes on at half the rate"
                log.warning("The %s stage diverged. It returns to its last good weights and %s.", name, next_move)
                self.model.load_state_dict(state.kept)
                learner = Learner(self.model, stage, self.setup)

            if self.folder and state.seconds - self._saved >= SAVE_SECONDS:
                state.learner, self._saved = learner.state_dict(), state.seconds
                self.folder.save_state()
            status = f"step {state.step}, {state.kept_gain:+.2f} dB over bicubic"
            self.progress(Progress("training", min(1, self._spent / self.budget.amount), f"{name}, {status}"))

    def _check(self, stage: Stage) -> bool:
        """Validate, and keep the weights if they deserve it. False if they have diverged."""
        gain = self._gain()
        if self.folder:
            self.folder.record({"validation/gain_db": gain})
        if not math.isfinite(gain) or (stage.tolerance and gain < self.state.stage_gain - stage.tolerance):
            return False
        if self.folder:
            self.folder.show(self._validation.picture())
        if stage.keep == "last" or gain > self.state.kept_gain:
            self._keep(gain)
        return True

    def _keep(self, gain: float) -> None:
        self.state.kept = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}
        self.state.kept_gain = gain

    def _gain(self) -> float:
        return self.setup.processes.broadcast(self._validation.gain())

    def _tick(self) -> None:
        self.state.seconds = self.setup.processes.broadcast(time.monotonic() - self.started)

    @property
    def _spent(self) -> float:
        return self.state.step if self.budget.unit == "steps" else self.state.seconds
