"""Score results against a reference, or a model on imagery that is reduced and restored."""

from msan.evaluation.evaluate import Evaluation, evaluate
from msan.evaluation.scores import Scores

__all__ = ["Evaluation", "Scores", "evaluate"]
