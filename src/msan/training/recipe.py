"""A recipe is data: stages, each with weighted losses and a length. `recipes/` holds the built-in ones."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from msan.errors import MsanError, validating
from msan.files import StrPath
from msan.metrics.vgg import VGG16
from msan.model import SIZES
from msan.model.card import Look, Network, Scales
from msan.model.generator import Size

RECIPES = Path(__file__).with_name("recipes")

RANK_WIDTH = 64  # of the first layer of the paper's discriminator
MIN_PATCH = 16
Patch = Annotated[int, Field(ge=MIN_PATCH, le=1024)]
Batch = Annotated[int, Field(ge=1, le=1024)]
Beta = Annotated[float, Field(ge=0, lt=1)]

# The learning rate starts at this share of its peak, climbs over this share of a stage, and falls over this last one.
WARM_UP_FROM, WARM_UP, DECAY = 0.1, 0.02, 0.7


class Budget(NamedTuple):
    amount: float
    unit: Literal["steps", "seconds"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Weights(Settings):
    """One for each function in `losses`."""

    cc: NonNegativeFloat = 0
    pcc1: NonNegativeFloat = 0
    pcc2: NonNegativeFloat = 0
    pdc: NonNegativeFloat = 0
    total_variation: NonNegativeFloat = 0
    exemplar: NonNegativeFloat = 0
    exemplar_decibels: NonNegativeFloat = 0
    equivariance: NonNegativeFloat = 0
    exemplar_features: NonNegativeFloat = 0
    exemplar_adversarial: NonNegativeFloat = 0
    uncertainty: NonNegativeFloat = 0

    @model_serializer(mode="wrap")
    def _as_in_release_0_1(self, dump: SerializerFunctionWrapHandler) -> dict[str, float]:
        """A checkpoint knows its run by the settings, so a newer loss is named only where it is used."""
        return {name: weight for name, weight in dump(self).items() if weight or name != "exemplar_decibels"}

    @property
    def used(self) -> dict[str, float]:
        return {name: weight for name, weight in self if weight}


class Stage(Settings):
    losses: Weights
    steps: PositiveInt  # under a budget, the stage's share of it
    learning_rate: PositiveFloat = Field(alias="rate")
    adaptation: PositiveFloat = 1  # multiplies the learning rate when the run starts from a trained model
    skip: bool = False
    optimiser: Literal["adam", "muon"] = "adam"
    halve_every: PositiveInt | None = None  # otherwise the rate warms up, holds, and falls to zero
    discriminator_learning_rate: PositiveFloat = Field(default=1e-4, alias="discriminator_rate")
    keep: Literal["best", "last"] = "last"
    tolerance: PositiveFloat | None = None  # dB of gain that the stage may give up before it counts as diverged
    patch: Patch | None = None
    batch: Batch | None = None

    def learning_rate_factor(self, progress: float) -> float:
        if self.halve_every:
            return 0.5 ** (round(progress * self.steps, 6) // self.halve_every)
        return min(WARM_UP_FROM + progress / WARM_UP, 1, (1 - progress) / DECAY)


class VGGSettings(Settings):
    weights: str = VGG16
    deep: str = "conv5_3"
    shallow: str = "conv2_2"
    layers: tuple[str, ...] = Field(default=("conv1_2", "conv2_2", "conv3_3", "conv4_3", "conv5_3"), min_length=1)


class Gaussian(Settings):
    size: Annotated[int, Field(ge=1, le=63)] = 5
    sigma: PositiveFloat = 1.2

    @field_validator("size")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("must be odd")
        return size


class Recipe(Settings):
    network: Network
    look: Look
    size: Size
    scales: Scales = (4,)  # steps take turns among them, so repeating one favours it
    sensors: Literal["calibrated", "varied", "bicubic"] = "calibrated"
    patch: Patch
    batch: Batch
    minutes: PositiveFloat | None = None  # the budget if none is given; otherwise each stage takes its steps
    betas: tuple[Beta, Beta] = (0.9, 0.99)
    save_memory: bool = False
    vgg: VGGSettings = VGGSettings()
    gaussian: Gaussian = Gaussian()
    discriminator_width: Annotated[int, Field(ge=8, le=256)] = RANK_WIDTH
    stages: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Stage]

    @field_validator("size", mode="before")
    @classmethod
    def _preset(cls, size: object) -> object:
        if isinstance(size, str) and size not in SIZES:
            raise ValueError(f"choose among {', '.join(SIZES)}")
        return SIZES[size] if isinstance(size, str) else size

    @model_serializer(mode="wrap")
    def _as_in_release_0_1(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A checkpoint knows its run by the settings, so a newer one is named only where it is changed."""
        return {key: value for key, value in dump(self).items() if (key, value) != ("discriminator_width", RANK_WIDTH)}

    @property
    def active(self) -> dict[str, Stage]:
        return {name: stage for name, stage in self.stages.items() if not stage.skip and stage.losses.used}

    @property
    def losses(self) -> set[str]:
        return {name for stage in self.active.values() for name in stage.losses.used}

    def changed(self, changes: dict[str, Any], subject: str = "Bad option") -> "Recipe":
        with validating(subject):
            return Recipe.model_validate(_merged(self.model_dump(by_alias=True), changes))

    def without(self, loss: str) -> "Recipe":
        return self.changed({"stages": {name: {"losses": {loss: 0}} for name in self.stages}})


def load_recipe(
    name: str, config: StrPath | dict[str, Any] | None = None, defaults: dict[str, Any] | None = None
) -> Recipe:
    """A built-in recipe, with other `defaults` and then a TOML file or a dictionary laid over it."""
    names = sorted(path.stem for path in RECIPES.glob("*.toml"))
    if name not in names:
        raise MsanError(f"There is no recipe {name!r}. Choose among {', '.join(names)}.")
    recipe = Recipe.model_validate(_merged(_read(RECIPES / f"{name}.toml"), defaults or {}))
    if isinstance(config, dict):
        return recipe.changed(config, "In the config")
    return recipe.changed(_read(Path(config)), f"In {config}") if config else recipe


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise MsanError(f"Cannot read {path} as TOML in UTF-8: {error}.") from error


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }
