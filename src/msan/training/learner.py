"""One stage's optimisers and discriminators, and the step that moves them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from msan.metrics.vgg import VGG
from msan.model import Model
from msan.training.discriminators import RankDiscriminator, TextureDiscriminator, relativistic
from msan.training.imagery import Imagery
from msan.training.losses import ADVERSARIAL, LOSSES, Step
from msan.training.muon import Muon
from msan.training.patches import Batch, cut_batch, draw_chunks
from msan.training.recipe import Recipe, Stage
from msan.training.team import Team


@dataclass(frozen=True)
class Materials:
    """What a run learns from. It never changes."""

    recipe: Recipe
    imagery: Imagery
    references: Imagery | None
    vgg: VGG | None
    seed: int
    team: Team
    adapting: bool  # a trained model, rather than starting from nothing

    def patch(self, stage: Stage) -> int:
        return min(stage.patch or self.recipe.patch, self.imagery.side)


class Learner:
    def __init__(self, model: Model, stage: Stage, materials: Materials) -> None:
        self.model, self.stage, self.materials = model, stage, materials
        recipe = materials.recipe
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(materials.seed)
            names = sorted(ADVERSARIAL & stage.losses.used.keys())
            self.discriminators = nn.ModuleDict({name: self._discriminator(name) for name in names})
        self.discriminators.to(materials.team.device)
        self._losses = materials.team.shared(model, partial(_losses, list(stage.losses.used)))
        self._verdicts = materials.team.shared(self.discriminators, _verdicts) if names else None

        rate = stage.rate * (stage.adaptation if materials.adapting else 1)
        matrices = {p: None for p in model.generator.parameters() if p.ndim == 4 and stage.optimiser == "muon"}
        others = [p for p in model.parameters() if p not in matrices]
        self.optimisers: dict[str, torch.optim.Optimizer] = {"adam": torch.optim.Adam(others, rate, recipe.betas)}
        if matrices:
            self.optimisers["muon"] = Muon(list(matrices), rate)
        if names:
            parameters = self.discriminators.parameters()
            self.optimisers["discriminators"] = torch.optim.Adam(parameters, stage.discriminator_rate, recipe.betas)

    def learn(self, number: int, rate_factor: float) -> dict[str, float]:
        """Take step `number` of the run, and return its losses."""
        step = self._step(number)
        for optimiser in self.optimisers.values():
            optimiser.zero_grad()
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * rate_factor

        self.discriminators.requires_grad_(False)
        losses = self._losses(step)
        torch.stack([weight * losses[name] for name, weight in self.stage.losses.used.items()]).sum().backward()
        if self._verdicts:
            self.discriminators.requires_grad_(True)
            verdicts = self._verdicts(step)
            torch.stack(list(verdicts.values())).sum().backward()
            losses |= verdicts

        for optimiser in self.optimisers.values():
            optimiser.step()
        return self.materials.team.mean(losses)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])

    @property
    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        return {"model": self.model, "critics": self.discriminators, **self.optimisers}

    def _discriminator(self, loss: str) -> nn.Module:
        recipe = self.materials.recipe
        if recipe.network == "published" and loss == "pdc":
            return RankDiscriminator(self.materials.patch(self.stage) * recipe.scales[0])
        return TextureDiscriminator()

    def _step(self, number: int) -> Step:
        materials, recipe = self.materials, self.materials.recipe
        seed = materials.seed * materials.team.size + materials.team.rank
        rng = np.random.default_rng([seed, number, 1])
        scale, side = recipe.scales[number % len(recipe.scales)], materials.patch(self.stage)
        if recipe.sensors == "varied":  # the same work for the network at each scale
            side = side * scale // max(recipe.scales)

        def batch(imagery: Imagery, side: int) -> Batch:
            count = self.stage.batch or recipe.batch
            chunks = draw_chunks(imagery, count, seed, number, recipe.sensors == "varied")
            return cut_batch(chunks, side, scale, imagery.calibrator.reading, rng, materials.team.device)

        references: Tensor | None = None
        if materials.references and self.stage.losses.pdc:
            references = batch(materials.references, side * scale).pixels
        discriminators = dict(self.discriminators.items())
        return Step(self.model, recipe, batch(materials.imagery, side), rng, materials.vgg, references, discriminators)


def _losses(names: list[str], step: Step) -> dict[str, Tensor]:
    return {name: LOSSES[name](step) for name in names}


def _verdicts(step: Step) -> dict[str, Tensor]:
    """Each discriminator's loss on what the step showed it."""
    return {
        f"{name}_discriminator": relativistic(*map(step.discriminators[name], pair))
        for name, pair in step.contests.items()
    }
