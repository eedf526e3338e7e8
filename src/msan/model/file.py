"""A model is one safetensors file with its card in the header, so loading it runs no code."""

import copy
import json
import threading
from functools import cache
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from msan.errors import MsanError, validating
from msan.files import StrPath, staged
from msan.model.card import FORMAT, Card, Look, Network
from msan.model.consistent import Consistent
from msan.model.device import Precision, choose_for_inference
from msan.model.guided import Guided
from msan.model.migration import card_from_format_1, weights_from_format_1
from msan.model.networks import IDENTITY_DIGITS, Model, digest
from msan.model.published import Published
from msan.sensor.estimator import Estimator

WEIGHTS = Path(__file__).with_name("weights")
ESTIMATOR = WEIGHTS / "estimator.safetensors"
GUIDED = WEIGHTS / "guided.safetensors"
NETWORKS: dict[Network, type[Model]] = {"consistent": Consistent, "published": Published, "guided": Guided}

# A new network draws its first weights from the caller's random state. Threads that overlapped would not restore it.
_random_state = threading.Lock()


def build(card: Card) -> Model:
    """An untrained model."""
    return NETWORKS[card.network](card)


def load_model(path: StrPath | None = None, *, look: Look | None = None) -> Model:
    """Load a model, to inspect it or to pass it to several calls. Loading runs no code from the file.

    Args:
        path: A file from `train`. By default a bundled model.
        look: Which bundled model: "faithful", the default, or "sharp".

    Returns:
        A `torch.nn.Module` whose `card` says what it serves.

    Raises:
        MsanError: If the file is missing, damaged, foreign, from a newer msan, or has another look.

    Example:
        >>> msan.load_model(look="sharp").card.scales
    """
    if look not in (None, "faithful", "sharp"):
        raise MsanError(f"--look is faithful or sharp, not {look!r}.")
    model = _read(Path(path or WEIGHTS / f"{look or 'faithful'}.safetensors"))
    if look and look != model.card.look:
        raise MsanError(f"{path} has the {model.card.look} look. Leave out --look, which chooses a bundled model.")
    return model


def ready_model(model: StrPath | Model | None, look: Look | None, device: str | None, precision: Precision) -> Model:
    """The model that a verb's options ask for, on its device."""
    own = copy.deepcopy(model) if isinstance(model, Model) else load_model(model, look=look)
    return own.placed(*choose_for_inference(device, precision))


def save_model(model: Model, path: Path) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in model.state_dict().items()}
    with staged(path) as draft:
        draft.write_bytes(save(tensors, {"msan": model.card.model_dump_json(), "sha256": digest(tensors)}))


def is_model_file(path: str) -> bool:
    try:
        with safe_open(path, "pt"):
            return True
    except (SafetensorError, OSError):
        return path.endswith(".safetensors")


@cache
def bundled_estimator() -> Estimator:
    with _random_state, torch.random.fork_rng(devices=[]):
        estimator = Estimator()
    estimator.load_state_dict(load_file(ESTIMATOR))
    return estimator.eval()


def _read(path: Path) -> Model:
    if not path.is_file():
        raise MsanError(f"The model {path} does not exist. Check the name.")
    damaged = f"{path} is damaged, or is not an msan model"
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
        if (described := json.loads(header["msan"]))["format"] > FORMAT:
            raise MsanError(f"{path} was made by a newer msan. Upgrade msan to use it.")
        tensors = load_file(path)
        if digest(tensors) != header["sha256"]:
            raise MsanError(f"{path} is damaged: its weights do not match their checksum. Fetch it again.")
        if described["format"] == 1:
            described, tensors = (
                card_from_format_1(described, header["sha256"][:IDENTITY_DIGITS]),
                weights_from_format_1(tensors),
            )
        with validating(damaged):
            card = Card.model_validate(described)
        modules, blocks, width = card.size
        if modules * blocks * width**2 > sum(tensor.numel() for tensor in tensors.values()):
            raise ValueError("the card asks for more memory than its weights could fill")
        with _random_state, torch.random.fork_rng(devices=[]):
            model = build(card)
        model.load_state_dict(tensors)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise MsanError(f"{damaged}. Models come from `msan train`.") from error
    return model.eval()
