"""Every loss, as a function of one step. `y` is the imagery, `f` the model and `A` the sensor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msan.metrics.vgg import VGG, directions
from msan.model import Estimate, Model
from msan.sensor import bicubic, bicubic_reduction, smooth
from msan.sensor.filters import mirror
from msan.sensor.injection import Injections, Projection
from msan.training import exemplars
from msan.training.discriminators import RGB, relativistic
from msan.training.exemplars import Pair
from msan.training.patches import Batch
from msan.training.recipe import Recipe

NEED_VGG = {"pcc1", "pcc2", "exemplar_features"}
ADVERSARIAL = {"pdc", "exemplar_adversarial"}
FOR_GUIDED = {"exemplar", "exemplar_decibels", "uncertainty"}
LEAST_ERROR = 0.01  # squared, in the pair's unit: gains beyond this count less and less


@dataclass
class Step:
    """What losses share. Each result is computed once, and only if a loss asks for it."""

    model: Model
    recipe: Recipe
    batch: Batch
    rng: np.random.Generator
    vgg: VGG | None = None
    references: Tensor | None = None
    discriminators: Mapping[str, nn.Module] = field(default_factory=dict)
    real_and_fake: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)  # what each discriminator was shown

    @cached_property
    def enlarged(self) -> Tensor:
        """`f(y)`"""
        return self.model(self.batch.pixels, self.batch.sensor, self.batch.contrast).fine

    @cached_property
    def reduced_again(self) -> Tensor:
        """`D(f(y))`, with `D` the plain bicubic reduction."""
        return bicubic_reduction(self.enlarged, self.batch.sensor.scale)

    @cached_property
    def pair(self) -> Pair:
        """`y` and `A y`"""
        pixels, valid, sensor, _ = self.batch
        if self.recipe.sensors == "varied":
            return exemplars.misjudged(exemplars.varied(pixels, valid, sensor.scale, self.rng), self.rng)
        return exemplars.observed(pixels, valid, sensor, self.rng)

    @cached_property
    def restored(self) -> Tensor:
        """`f(A y)`, and `y` itself where there is no data to compare with."""
        return self.restore(self.pair).fine.where(self.pair.valid, self.pair.fine)

    @cached_property
    def shown(self) -> list[int]:
        """The bands that VGG and the discriminators see. Of more than three, each has its turn."""
        return sorted(self.rng.permutation(self.batch.pixels.shape[1])[:RGB].tolist())

    def restore(self, pair: Pair, with_error: bool = False) -> Estimate:
        return self.model(pair.coarse, pair.sensor, pair.contrast, with_error)

    def features(self, image: Tensor, *layers: str) -> list[Tensor]:
        assert self.vgg
        return self.vgg(image[:, self.shown], layers)

    def adversarial(self, name: str, real: Tensor, fake: Tensor) -> Tensor:
        real, fake = (image if image.shape[1] == RGB else image[:, self.shown] for image in (real, fake))
        self.real_and_fake[name] = real, fake.detach()
        discriminator = self.discriminators[name]
        return relativistic(discriminator(fake), discriminator(real))


class GuidedStep(Step):
    """Its pair comes ready made, with what the guides inject."""

    def __init__(
        self, model: Model, recipe: Recipe, pair: Pair, injections: Injections, rng: np.random.Generator
    ) -> None:
        super().__init__(model, recipe, Batch(pair.fine, pair.valid, pair.sensor, pair.contrast), rng)
        self.pair, self._injections = pair, injections

    def restore(self, pair: Pair, with_error: bool = False) -> Estimate:
        return self.model.guided(self._injections, Projection(pair.sensor), with_error)


def cc(step: Step) -> Tensor:
    """Eq. 11: `|D(f(y)) - y|`"""
    return _mean((step.reduced_again - step.batch.pixels).abs(), step.batch.valid)


def pcc1(step: Step) -> Tensor:
    """Eq. 12: `|deep(G(f(y))) - deep(G(Up(y)))|`, with `G` a Gaussian and `Up` bicubic."""
    gaussian = step.recipe.gaussian
    images = step.enlarged, bicubic(step.batch.pixels, step.batch.sensor.scale)
    ours, target = (step.features(smooth(x, gaussian.size, gaussian.sigma), step.recipe.vgg.deep)[0] for x in images)
    return F.l1_loss(ours.float(), target.float())


def pcc2(step: Step) -> Tensor:
    """Eq. 13: `|shallow(D(f(y))) - shallow(y)|`"""
    ours, target = (step.features(x, step.recipe.vgg.shallow)[0] for x in (step.reduced_again, step.batch.pixels))
    return F.l1_loss(ours.float(), target.float())


def pdc(step: Step) -> Tensor:
    """Eq. 15: the relativistic loss of `f(y)` against unpaired references."""
    assert step.references is not None
    valid = F.interpolate(step.batch.valid.float(), step.enlarged.shape[2:]) > 0
    images = [step.references, step.enlarged.where(valid, step.enlarged.detach())]
    if step.recipe.network == "published":
        images = _shifted(images, step.batch.sensor.scale, step.rng)
    return step.adversarial("pdc", *images)


def total_variation(step: Step) -> Tensor:
    """The mean absolute step of `f(y)` down, plus that across."""
    return step.enlarged.diff(dim=2).abs().mean() + step.enlarged.diff(dim=3).abs().mean()


def exemplar(step: Step) -> Tensor:
    """`|f(A y) - y|`, relative to contrast."""
    return _distance(step.restored, step.pair)


def exemplar_decibels(step: Step) -> Tensor:
    """`log |f(A y) - y|²` of each patch, so that a gain counts as in PSNR, however small the error is already."""
    error = ((step.restored - step.pair.fine) / step.pair.unit).square().mean((2, 3))
    return (error + LEAST_ERROR).log().mean()


def equivariance(step: Step) -> Tensor:
    """`|f(A x) - x|`, where `x` is the model's own result, shrunk by 0.5 to 0.75."""
    pixels, valid, sensor, contrast = step.batch
    shrink = step.rng.uniform(0.5, 0.75)
    side = round(pixels.shape[-1] / sensor.scale / shrink)  # gives an `x` as large as a patch
    with torch.no_grad():
        result = step.model(pixels[..., :side, :side], sensor, contrast).fine
        shrunk = F.interpolate(result, pixels.shape[2:], mode="bicubic", antialias=True)
        shrunk_valid = F.interpolate(valid[..., :side, :side].float(), pixels.shape[2:], mode="nearest-exact") > 0
    pair = exemplars.observed(shrunk, shrunk_valid, sensor, step.rng)
    return _distance(step.restore(pair).fine, pair)


def exemplar_features(step: Step) -> Tensor:
    """The squared distance between the directions of VGG features of `f(A y)` and `y`, averaged over layers."""
    images = step.restored, step.pair.fine
    ours, targets = ([directions(layer) for layer in step.features(x, *step.recipe.vgg.layers)] for x in images)
    distances = [(a - b).square().sum(1).float().mean() for a, b in zip(ours, targets, strict=True)]
    return torch.stack(distances).mean()


def exemplar_adversarial(step: Step) -> Tensor:
    """The relativistic loss of `f(A y)` against `y`."""
    return step.adversarial("exemplar_adversarial", step.pair.fine, step.restored)


def uncertainty(step: Step) -> Tensor:
    """`|f(A y) - y| / b + log b`, least when the expected error `b` is the mean absolute error."""
    fine, expected = step.restore(step.pair, with_error=True)
    assert expected is not None
    unit = step.pair.unit
    error, expected = (fine.detach() - step.pair.fine).abs() / unit, expected / unit + 1e-3
    return _mean(error / expected + expected.log(), step.pair.valid)


LOSSES: dict[str, Callable[[Step], Tensor]] = {
    loss.__name__: loss
    for loss in (
        *(cc, pcc1, pcc2, pdc, total_variation),
        *(exemplar, exemplar_decibels, equivariance, exemplar_features, exemplar_adversarial, uncertainty),
    )
}


def _shifted(images: list[Tensor], scale: int, rng: np.random.Generator) -> list[Tensor]:
    """All by one random phase. Strides aligned with the pixel shuffle would push its phases apart, into a grid."""
    top, left = rng.integers(scale, size=2)
    return [mirror(x, scale // 2)[..., top : top + x.shape[2], left : left + x.shape[3]] for x in images]


def _distance(result: Tensor, pair: Pair) -> Tensor:
    return _mean((result - pair.fine).abs() / pair.unit, pair.valid)


def _mean(values: Tensor, valid: Tensor) -> Tensor:
    return values.mean() if valid.all() else values.where(valid, 0).sum() / valid.sum().clamp(min=1)
