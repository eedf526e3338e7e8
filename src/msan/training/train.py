"""`msan.train`: check the request, gather its materials, and run the loop."""

import hashlib
import logging
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

import torch

from msan.calibration import Calibrator
from msan.errors import MsanError
from msan.files import StrPath, identities, refuse_to_replace
from msan.memory import reusing_memory
from msan.metrics.vgg import VGG
from msan.model import Card, Model, Precision, build, choose_device, load_model
from msan.options import Reading, Sources, asked, checked, listed
from msan.progress import OnProgress, silent
from msan.raster import Scene, discover, open_scenes, session
from msan.training.checkpoint import State
from msan.training.imagery import Imagery
from msan.training.journal import folder_of, journal_for
from msan.training.learner import Materials
from msan.training.loop import Budget, Loop
from msan.training.losses import NEED_VGG
from msan.training.patches import draw_chunks
from msan.training.recipe import Recipe, load_recipe
from msan.training.team import Team, joined

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    path: Path
    folder: Path  # holds each stage's model and the TensorBoard log
    steps: int
    first_gain: float  # dB over bicubic on the imagery kept aside, before training
    gain: float  # and after

    def __str__(self) -> str:
        return (
            f"{self.path}: {self.gain:+.2f} dB over bicubic on the imagery kept aside, "
            f"from {self.first_gain:+.2f} dB, in {self.steps} steps"
        )


def train(
    imagery: Sources,
    output: StrPath,
    *,
    scale: int | None = None,
    recipe: str = "faithful",
    size: str | None = None,
    references: Sources | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    model: StrPath | None = None,
    from_scratch: bool = False,
    config: StrPath | dict[str, Any] | None = None,
    seed: int = 0,
    device: str | None = None,
    precision: Precision = "auto",
    overwrite: bool = False,
    progress: OnProgress = silent,
    **reading: Unpack[Reading],
) -> Trained:
    """Learn a model from rasters or folders, and write it to `output`. The same call resumes an interrupted run."""
    started = time.monotonic()
    path, reading = Path(output), checked(reading)
    choices = {"size": size, "scales": None if scale is None else [scale]}
    plan = load_recipe(recipe, config).changed({key: value for key, value in choices.items() if value is not None})
    if model and from_scratch:
        raise MsanError("--model names weights to start from, so it does not combine with --from-scratch.")
    start = None if from_scratch else _start(plan, model, size)
    plan = _feasible(plan.changed({"size": start.card.size}) if start else plan, references, seed)
    budget = _budget(plan, minutes, steps)
    where, dtype = choose_device(device, precision)

    with session(), reusing_memory(), joined(where) as team:
        scenes = _scenes(imagery, reading)
        examples = _scenes(references, {}) if references and "pdc" in plan.losses else []
        inputs = [name for scene in scenes + examples for name in scene.paths]
        refuse_to_replace(path, identities(inputs), overwrite)
        materials = _materials(plan, scenes, examples, reading, seed, team, dtype, start is not None)

        origin = start.identity if start else None
        facts = {"recipe": recipe, "settings": plan.model_dump(mode="json"), "seed": seed, "start": origin}
        described = [(scene.source.name, str(scene.grid)) for scene in scenes + examples]
        fingerprint = hashlib.sha256(repr((facts, budget, described, asked(reading))).encode()).hexdigest()
        network = _network(materials, start, facts | {"msan": version("msan")}).placed(team.device, dtype)

        try:
            with journal_for(path, fingerprint, overwrite) if team.leads else nullcontext() as journal:
                state = team.agreed(journal.state if journal else State(fingerprint))
                Loop(network, materials, budget, state, journal, started - state.seconds, progress).run()
                outcome = {"steps": state.step, "processes": team.size, "gain_db": round(state.kept_gain, 3)}
                network.card = network.card.model_copy(update={"provenance": network.card.provenance | outcome})
                if journal:
                    journal.finish(network)
        except torch.OutOfMemoryError as error:
            raise MsanError("The GPU ran out of memory. In --config, set save_memory or lower batch.") from error
    if not state.step:
        log.warning("The time was up before the first step. Give more --minutes.")
    return Trained(path, folder_of(path), state.step, state.first_gain, state.kept_gain)


def _start(plan: Recipe, path: StrPath | None, size: str | None) -> Model | None:
    """The trained model to go on from, if there is one that fits."""
    if not path and plan.network == "published":
        return None
    start = load_model(path)
    if not path:
        return start if start.card.size == plan.size else None
    if start.card.network != plan.network or (size and start.card.size != plan.size):
        raise MsanError(f"{path} is not of the network and size that this recipe trains. Change --recipe or --size.")
    for scale in plan.scales:
        start.card.scale_for(scale)
    return start


def _feasible(plan: Recipe, references: Sources | None, seed: int) -> Recipe:
    if "pdc" in plan.losses and not references:
        if plan.network == "published":
            raise MsanError(
                "The paper's third stage needs unpaired sharp images. Pass --references DIR, "
                "or leave the stage out with `skip = true` under [stages.adversarial] in --config."
            )
        plan = plan.without("pdc")
    if not plan.active:
        raise MsanError("The config leaves no stage to run.")
    if plan.network == "published" and ("uncertainty" in plan.losses or len(set(plan.scales)) > 1):
        raise MsanError("The published network has one scale and no uncertainty. Change the config.")
    if not 0 <= seed < 2**63:
        raise MsanError(f"--seed is a whole number from 0 up, not {seed}.")
    return plan


def _budget(plan: Recipe, minutes: float | None, steps: int | None) -> Budget:
    if minutes is not None and steps is not None:
        raise MsanError("Give --minutes or --steps, not both.")
    if any(amount is not None and not 0 < amount < float("inf") for amount in (minutes, steps)):
        raise MsanError("--minutes and --steps must be above zero.")
    if not steps and (minutes := minutes or plan.minutes):
        return Budget(60.0 * minutes, "seconds")
    return Budget(steps or sum(stage.steps for stage in plan.active.values()), "steps")


def _scenes(sources: Sources, reading: Reading) -> list[Scene]:
    def leave_out(error: MsanError) -> None:
        log.warning("%s Training goes on without it.", error)

    return list(open_scenes(discover(listed(sources)), reading, leave_out))


def _materials(
    plan: Recipe,
    scenes: Sequence[Scene],
    examples: Sequence[Scene],
    reading: Reading,
    seed: int,
    team: Team,
    precision: torch.dtype,
    adapting: bool,
) -> Materials:
    patch = max(stage.patch or plan.patch for stage in plan.active.values())
    imagery = Imagery(scenes, Calibrator(reading, estimate=plan.sensors == "calibrated"), patch)
    references = None
    if "pdc" in plan.losses:
        side = max(min(s.patch or plan.patch, imagery.side) for s in plan.active.values() if s.losses.pdc)
        side *= max(plan.scales)
        if not (large := [scene for scene in examples if min(scene.grid.box.shape) >= side]):
            raise MsanError(f"References must be at least {side} x {side} pixels. Give larger ones.")
        references = Imagery(large, Calibrator({}, estimate=False), side, keep_aside=False)
    vgg = None
    if NEED_VGG & plan.losses:
        # The paper's losses compare images so alike that rounding would drown them.
        exact = plan.losses & {"pcc1", "pcc2"}
        vgg = VGG(plan.vgg.weights).to(team.device, torch.float32 if exact else precision)
        needs = {"pcc1": [plan.vgg.deep], "pcc2": [plan.vgg.shallow], "exemplar_features": plan.vgg.layers}
        vgg.require([layer for loss in sorted(NEED_VGG & plan.losses) for layer in needs[loss]])
    return Materials(plan, imagery, references, vgg, seed, team, adapting)


def _network(materials: Materials, start: Model | None, provenance: dict[str, Any]) -> Model:
    plan = materials.recipe
    scales = tuple(sorted(set(plan.scales)))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(materials.seed)
        model = build(Card(network=plan.network, size=plan.size, scales=scales, look=plan.look, provenance=provenance))
    if start:
        weights = start.state_dict()
        model.load_state_dict({name: weights[name] for name in model.state_dict()})
    else:
        model.centre_on(chunk.pixels for chunk in draw_chunks(materials.imagery, 256, materials.seed, 0))
    model.generator.save_memory = plan.save_memory
    return model
