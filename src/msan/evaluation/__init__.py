"""Score results against a reference, or a model on imagery that is reduced and restored."""

from msan.evaluation.band_table import band_table
from msan.evaluation.evaluate import evaluate
from msan.evaluation.scores import LABELS, Evaluation, Scores, Verdict

__all__ = ["LABELS", "Evaluation", "Scores", "Verdict", "band_table", "evaluate"]
