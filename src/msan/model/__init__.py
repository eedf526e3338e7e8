"""The networks, their file format and the bundled weights."""

from msan.model.card import BANDS, Card, Look
from msan.model.consistent import Consistent
from msan.model.device import Precision, choose_device, choose_for_inference, using
from msan.model.file import GUIDED, build, bundled_estimator, is_model_file, load_model, ready_model, save_model
from msan.model.generator import SIZES
from msan.model.groups import BandGroup, band_groups
from msan.model.networks import Estimate, Model
from msan.model.published import Published

__all__ = [
    "BANDS",
    "GUIDED",
    "SIZES",
    "BandGroup",
    "Card",
    "Consistent",
    "Estimate",
    "Look",
    "Model",
    "Precision",
    "Published",
    "band_groups",
    "build",
    "bundled_estimator",
    "choose_device",
    "choose_for_inference",
    "is_model_file",
    "load_model",
    "ready_model",
    "save_model",
    "using",
]
