"""Sharpen satellite and aerial imagery 2-4x, learning from the imagery itself."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msan.cli.terminal import show_progress
    from msan.errors import MsanError
    from msan.evaluation import Evaluation
    from msan.evaluation.evaluate import evaluate
    from msan.exporting import export
    from msan.inference import Upscaled
    from msan.inference.upscale import upscale
    from msan.inspection import info
    from msan.model import Model, load_model
    from msan.progress import Progress
    from msan.sample import demo
    from msan.training.train import Trained, train

__all__ = [
    "Evaluation",
    "Model",
    "MsanError",
    "Progress",
    "Trained",
    "Upscaled",
    "demo",
    "evaluate",
    "export",
    "info",
    "load_model",
    "show_progress",
    "train",
    "upscale",
]

_HOMES = {
    "Evaluation": "evaluation",
    "Model": "model",
    "MsanError": "errors",
    "Progress": "progress",
    "Trained": "training",
    "Upscaled": "inference",
    "demo": "sample",
    "evaluate": "evaluation",
    "export": "exporting",
    "info": "inspection",
    "load_model": "model",
    "show_progress": "cli.terminal",
    "train": "training",
    "upscale": "inference",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    """Import on first use, so that `msan --help` does not wait for PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'msan' has no attribute {name!r}")
    return getattr(import_module(f"msan.{_HOMES[name]}"), name)
