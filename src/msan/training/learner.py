"""One stage's optimisers and discriminators, and the step that moves them."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from msan.model import Model
from msan.training.discriminators import RGB, RankDiscriminator, TextureDiscriminator, relativistic
from msan.training.guided_exemplars import cut_patches
from msan.training.imagery import Imagery
from msan.training.losses import ADVERSARIAL, LOSSES, GuidedStep, Step
from msan.training.muon import Muon
from msan.training.patches import Batch, cut_batch, draw_chunks
from msan.training.recipe import Stage
from msan.training.setup import Setup


class Learner:
    def __init__(self, model: Model, stage: Stage, setup: Setup) -> None:
        self.model, self.stage, self.setup = model, stage, setup
        recipe = setup.recipe
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(setup.seed)
            names = sorted(ADVERSARIAL & stage.losses.used.keys())
            self.discriminators = nn.ModuleDict({name: self._discriminator(name) for name in names})
        self.discriminators.to(setup.processes.device)
        self._losses = setup.processes.data_parallel(model, partial(_losses, list(stage.losses.used)))
        self._discriminator_losses = (
            setup.processes.data_parallel(self.discriminators, _discriminator_losses) if names else None
        )

        learning_rate = stage.learning_rate * (stage.adaptation if setup.adapting else 1)
        matrices = {p: None for p in model.generator.parameters() if p.ndim == 4 and stage.optimiser == "muon"}
        others = [p for p in model.parameters() if p not in matrices]
        self.optimisers: dict[str, torch.optim.Optimizer] = {
            "adam": torch.optim.Adam(others, learning_rate, recipe.betas)
        }
        if matrices:
            self.optimisers["muon"] = Muon(list(matrices), learning_rate)
        if names:
            parameters = self.discriminators.parameters()
            is_large = any(isinstance(each, RankDiscriminator) for each in self.discriminators.values())
            self.optimisers["discriminators"] = torch.optim.Adam(
                parameters, stage.discriminator_learning_rate, recipe.betas, fused=is_large or None
            )

    def learn(self, number: int, learning_rate_factor: float) -> dict[str, float]:
        """Take step `number` of the run, and return its losses."""
        step = self._step(number)
        for optimiser in self.optimisers.values():
            optimiser.zero_grad()
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * learning_rate_factor

        self.discriminators.requires_grad_(False)
        losses = self._losses(step)
        torch.stack([weight * losses[name] for name, weight in self.stage.losses.used.items()]).sum().backward()
        if self._discriminator_losses:
            self.discriminators.requires_grad_(True)
            discriminator_losses = self._discriminator_losses(step)
            torch.stack(list(discriminator_losses.values())).sum().backward()
            losses |= discriminator_losses

        for optimiser in self.optimisers.values():
            optimiser.step()
        return self.setup.processes.mean(losses)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            part.load_state_dict(state[name])

    @property
    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        return {"model": self.model, "critics": self.discriminators, **self.optimisers}

    def _discriminator(self, loss: str) -> nn.Module:
        recipe = self.setup.recipe
        if recipe.network == "published" and loss == "pdc":
            side = self.setup.patch(self.stage) * recipe.scales[0]
            return RankDiscriminator(side, recipe.discriminator_width, self.model.precision)
        return TextureDiscriminator()

    def _step(self, number: int) -> Step:
        setup, recipe = self.setup, self.setup.recipe
        seed = setup.seed * setup.processes.size + setup.processes.rank
        rng = np.random.default_rng([seed, number, 1])
        scale, side = recipe.scales[number % len(recipe.scales)], setup.patch(self.stage)
        count = self.stage.batch or recipe.batch
        if setup.guided:
            return GuidedStep(
                self.model, recipe, *cut_patches(setup.guided.for_step(count, scale, seed, number), side, rng), rng
            )
        if recipe.sensors == "varied":  # the same work for the network at each scale
            side = side * scale // max(recipe.scales)

        def batch(imagery: Imagery, side: int) -> Batch:
            chunks = draw_chunks(imagery, count, seed, number, recipe.sensors == "varied")
            return cut_batch(chunks, side, scale, rng, setup.processes.device)

        references: Tensor | None = None
        if setup.references and self.stage.losses.pdc:
            references = batch(setup.references, side * scale).pixels[:, :RGB]
        discriminators = dict(self.discriminators.items())
        return Step(self.model, recipe, batch(setup.imagery, side), rng, setup.vgg, references, discriminators)


def _losses(names: list[str], step: Step) -> dict[str, Tensor]:
    return {name: LOSSES[name](step) for name in names}


def _discriminator_losses(step: Step) -> dict[str, Tensor]:
    """Each discriminator's loss on what the step showed it."""
    return {
        f"{name}_discriminator": relativistic(*map(step.discriminators[name], pair))
        for name, pair in step.real_and_fake.items()
    }
