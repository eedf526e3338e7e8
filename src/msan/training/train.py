"""`msan.train`: resolve the options, gather what the run needs, and run the loop."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from msan.calibration import Calibrator
from msan.errors import MsanError
from msan.files import StrPath, identities, refuse_to_replace
from msan.fingerprint import VERSION
from msan.model import BANDS, GUIDED, Card, Model, Precision, build, load_model
from msan.options import Bands, Blur, Bounds, Guide, Negatives, Nodata, Overrides, Reading, Role
from msan.progress import OnProgress, silent
from msan.raster import Scene, Sources, discover, open_scenes, session
from msan.training.checkpoint import DEFAULTS_IN_FORMAT_1, State
from msan.training.guided_exemplars import GuidedExemplars
from msan.training.guided_imagery import GuidedImagery
from msan.training.identity import RunIdentity
from msan.training.imagery import Imagery
from msan.training.loop import Loop
from msan.training.losses import FOR_GUIDED
from msan.training.patches import draw_chunks
from msan.training.process_group import process_group, training_device
from msan.training.recipe import Budget, Recipe, load_recipe
from msan.training.run_folder import bands_of_unfinished, folder_of, open_run_folder
from msan.training.setup import Setup, needed_vgg, reference_imagery

log = logging.getLogger(__name__)

CELLS_FOR_MEAN = 256


@dataclass(frozen=True)
class Trained:
    """A finished run. Its text is what the command prints."""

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
    imagery: Sources | Sequence[Sources],
    output: StrPath,
    *,
    scale: int | None = None,
    recipe: Literal["faithful", "sharp", "guided", "paper"] = "faithful",
    size: str | None = None,
    references: Sources | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    model: StrPath | None = None,
    from_scratch: bool = False,
    config: StrPath | dict[str, Any] | None = None,
    seed: int = 0,
    bands: Bands | None = None,
    bounds: Bounds | None = None,
    geographic: bool = False,
    aoi: StrPath | None = None,
    mask: StrPath | None = None,
    mask_clouds: bool = False,
    nodata: Nodata = None,
    roles: Mapping[int, Role] | None = None,
    stack: bool = False,
    mosaic: bool = False,
    guide: Guide = None,
    blur: Blur = "auto",
    negatives: Negatives = "auto",
    calibration: StrPath | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    overwrite: bool = False,
    progress: OnProgress = silent,
) -> Trained:
    """Learn a model from imagery that has no sharp version. The same call resumes an interrupted run.

    Args:
        imagery: A path, URL, folder or open rasterio dataset, or a list of them. A list within it is a stack.
        output: The model file to write. The run's checkpoint and log go beside it, in `<output>.run`.
        scale: The one scale that the model is to serve. By default the recipe's, which is 4. A guided
            model serves all ratios, and is trained at this one: by default 2.
        recipe: "faithful", "sharp", "guided" for bands that have finer ones, or "paper" for MSAN as published.
        size: "tiny", "small", "medium", "large" or "paper". By default the recipe's.
        references: Unpaired sharp images, for a recipe with an adversarial stage.
        minutes: The whole run's budget in time. By default the recipe's.
        steps: The whole run's budget in steps, in place of `minutes`.
        model: A model file to start from. By default the bundled one, if its size fits.
        from_scratch: Start from random weights.
        config: Settings to lay over the recipe, as a TOML file or a dictionary.
        seed: Of the first weights and of all sampling.
        bands, bounds, geographic, aoi, mask, mask_clouds, nodata, roles, stack, mosaic, guide:
            How to read the imagery, as in `upscale`.
        blur, negatives, calibration: What to use in place of measuring, as in `upscale`.
        device, precision: Where and how the network runs, as in `upscale`.
        overwrite: Replace an existing model, and discard the checkpoint of a different run.
        progress: Called with a `Progress` after each step.

    Returns:
        Where the model is, and its gain over bicubic before and after.

    Raises:
        MsanError: For a bad input or option, options that conflict, or too little imagery.

    Example:
        >>> trained = msan.train("scenes/", "mine.safetensors", minutes=5)
        >>> msan.upscale("scene.tif", "sharper.tif", model=trained.path)
    """
    started, path = time.monotonic(), Path(output)
    reading = Reading.checked(bands, bounds, nodata, roles, stack, mosaic, guide, geographic, aoi, mask, mask_clouds)
    overrides = Overrides.checked(blur, negatives, calibration)
    choices: dict[str, Any] = {"size": size, "scales": None if scale is None else [scale]}
    choices = {key: value for key, value in choices.items() if value is not None}
    plan = load_recipe(recipe, config).changed(choices)
    if model and from_scratch:
        raise MsanError("--model names weights to start from, so it does not combine with --from-scratch.")
    if references and "pdc" not in plan.losses | load_recipe(recipe).losses:
        raise MsanError(f"The {recipe} recipe uses no references. Leave out --references, or choose --recipe sharp.")
    start = None if from_scratch else _start(plan, model, size)
    choices |= {"size": start.card.size} if start else {}
    plan, plan_in_format_1 = (
        _feasible(load_recipe(recipe, config, defaults).changed(choices), references, seed)
        for defaults in (None, DEFAULTS_IN_FORMAT_1.get(recipe))
    )
    budget = _budget(plan, minutes, steps)
    where, dtype = training_device(device, precision)
    calibrator = Calibrator(overrides, estimate=plan.sensors == "calibrated")

    with session(), process_group(where) as processes:
        scenes = _scenes(imagery, reading)
        sharp_scenes = _scenes(references, Reading()) if references and "pdc" in plan.losses else []
        refuse_to_replace(path, identities(p for scene in scenes + sharp_scenes for p in scene.paths), overwrite)

        def identity_with(plan: Recipe) -> RunIdentity:
            settings, origin = plan.model_dump(mode="json", by_alias=True), start.identity if start else None
            provenance = {"recipe": recipe, "settings": settings, "seed": seed, "start": origin}
            return RunIdentity(provenance, budget, scenes + sharp_scenes, reading, calibrator, start if model else None)

        def bands_if_unfinished(plan: Recipe) -> int | None:
            return processes.broadcast(bands_of_unfinished(path, identity_with(plan)) if processes.is_leader else None)

        if not (unfinished := bands_if_unfinished(plan)) and (unfinished := bands_if_unfinished(plan_in_format_1)):
            plan = plan_in_format_1
        identity = identity_with(plan)
        network = _network(plan, start, unfinished, seed, identity.provenance | {"msan": VERSION})

        guided = _guided_exemplars(plan, scenes, calibrator, processes.device, dtype) if network.takes_guides else None
        patch = max(stage.patch or plan.patch for stage in plan.active.values())
        cells = guided.imagery if guided else Imagery(scenes, calibrator, network.bands, patch)
        sharp_cells = reference_imagery(plan, sharp_scenes, cells) if "pdc" in plan.losses else None
        vgg = needed_vgg(plan, processes.device, dtype)
        setup = Setup(plan, cells, sharp_cells, vgg, seed, processes, start is not None, guided)
        if not start:
            network.centre_on(_some_images(cells, seed))
        network.placed(processes.device, dtype)

        with (
            open_run_folder(path, identity, network.bands, overwrite)
            if processes.is_leader
            else nullcontext() as folder
        ):
            state = processes.broadcast(folder.state if folder else State(""))
            Loop(network, setup, budget, state, folder, started - state.seconds, progress).run()
            outcome = {"steps": state.step, "processes": processes.size, "gain_db": round(state.kept_gain, 3)}
            network.card = network.card.model_copy(update={"provenance": network.card.provenance | outcome})
            if folder:
                folder.finish(network)
    if not state.step:
        log.warning("The time was up before the first step. Give more --minutes.")
    return Trained(path, folder_of(path), state.step, state.first_gain, state.kept_gain)


def _start(plan: Recipe, path: StrPath | None, size: str | None) -> Model | None:
    """The trained model to go on from, if there is one that fits."""
    if not path and plan.network == "published":
        return None
    start = load_model(path or (GUIDED if plan.network == "guided" else None))
    if not path:
        return start if start.card.size == plan.size else None
    if start.card.network != plan.network or (size and start.card.size != plan.size):
        raise MsanError(f"{path} is not of the network and size that this recipe trains. Change --recipe or --size.")
    for scale in () if start.takes_guides else plan.scales:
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
    if plan.network == "guided" and (others := sorted(plan.losses - FOR_GUIDED)):
        raise MsanError(f"The guided network cannot learn from the loss {others[0]}. Change the config.")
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


def _scenes(sources: Sources | Sequence[Sources], reading: Reading) -> list[Scene]:
    def leave_out(error: MsanError) -> None:
        log.warning("%s Training goes on without it.", error)

    given: list[Any] = list(sources) if isinstance(sources, list | tuple) else [sources]
    stacks = [each for each in given if isinstance(each, list | tuple)]
    others = [each for each in given if each not in stacks]
    found = discover(others, reading.stack) if others or not stacks else []
    return open_scenes([*found, *(discover(stack, True)[0] for stack in stacks)], reading, leave_out)


def _guided_exemplars(
    plan: Recipe, scenes: Sequence[Scene], calibrator: Calibrator, device: torch.device, precision: torch.dtype
) -> GuidedExemplars:
    """They start from the bundled model's unguided result."""
    unguided = load_model().placed(device, precision)
    return GuidedExemplars(GuidedImagery(scenes, calibrator, unguided.bands, plan.sensors == "varied"), unguided, plan)


def _network(
    plan: Recipe, start: Model | None, resumed_bands: int | None, seed: int, provenance: dict[str, Any]
) -> Model:
    scales = tuple(sorted(set(plan.scales)))
    bands = resumed_bands or (start.bands if start else BANDS[plan.network])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would reseed the caller's GPUs too
        model = build(
            Card(
                network=plan.network, size=plan.size, scales=scales, bands=bands, look=plan.look, provenance=provenance
            )
        )
    if start and not resumed_bands:
        weights = start.state_dict()
        model.load_state_dict({name: weights[name] for name in model.state_dict()})
    model.generator.save_memory = plan.save_memory
    return model


def _some_images(imagery: Imagery, seed: int) -> Iterator[Tensor]:
    """Read only if the network asks for them."""
    yield from (chunk.pixels for chunk in draw_chunks(imagery, CELLS_FOR_MEAN, seed, 0))
