"""Learn a model from imagery that has no sharp version."""

from msan.training.train import Trained, train

__all__ = ["Trained", "train"]
