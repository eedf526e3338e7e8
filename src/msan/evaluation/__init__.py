"""Score results against a reference, or a model on imagery that is reduced and restored."""

from msan.evaluation.evaluate import evaluate
from msan.evaluation.scores import LABELS, Evaluation, Scores

__all__ = ["LABELS", "Evaluation", "Scores", "evaluate"]
