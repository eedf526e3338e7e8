"""Tell undeclared gaps from black ground.

Imagery fades to zero in a shadow. At the edge of a collar or a gap it drops to zero from a cliff.
"""

from typing import Literal

import numpy as np

ZeroRule = Literal["all bands", "each band"]

GAP_RUN = 2
COLLAR_RUN = 16  # long enough to find a collar among many small shadows
MIN_EDGES = 8
CLIFF = 2.5  # how many times larger than the next step the step out of a gap is


def zero_rule(sample: np.ndarray, corners: np.ndarray) -> ZeroRule | None:
    """Where zero means no data, from a file's (window, band, row, column) sample and (corner, band) values."""
    zeros = sample == 0
    black = zeros.all(1)
    # A file with NaN in it has its own way to mark gaps.
    if not black.any() or black.all() or np.isnan(sample).any():
        return None
    brightness = np.abs(sample).mean(1, dtype=np.float32)
    quantum = 0 if sample.dtype.kind == "f" else 1
    found = _ends_in_cliffs(brightness, black, GAP_RUN, quantum)
    if not found and (corners == 0).all(1).any():
        # Resampling leaves one part-dark pixel along a collar. The sample may also miss its edge altogether.
        collar = _ends_in_cliffs(brightness, black, COLLAR_RUN, quantum, skip=1)
        found = black.all((1, 2)).any() if collar is None else collar
    if not found:
        return None
    # A scanner's bands start and stop at different pixels, whereas a cut-out hides them all at once.
    alone = zeros & ~black[:, None]
    return "each band" if not alone.any() or _ends_in_cliffs(sample, alone, 1, quantum) else "all bands"


def _ends_in_cliffs(values: np.ndarray, zeros: np.ndarray, run: int, quantum: int, skip: int = 0) -> bool | None:
    """Whether the step out of such runs of zeros dwarfs the step after it. None if there are too few to tell."""
    across = [(values, zeros), (values.swapaxes(-1, -2), zeros.swapaxes(-1, -2))]
    directions = across + [(v[..., ::-1], z[..., ::-1]) for v, z in across]
    first, second = np.concatenate([_after_runs(v, z, run, skip) for v, z in directions], axis=1)
    if len(first) < MIN_EDGES:
        return None
    return bool(np.median(np.abs(first)) > (CLIFF + skip) * max(np.median(np.abs(second - first)), quantum))


def _after_runs(values: np.ndarray, zeros: np.ndarray, run: int, skip: int) -> np.ndarray:
    """Two values that follow each run of at least `run` zeros along the rows."""
    *line, column = np.nonzero(zeros[..., run - 1 : -2 - skip] & (values[..., run : -1 - skip] != 0))
    whole = np.all([zeros[(*line, column + step)] for step in range(run)], axis=0)
    pairs = np.array([values[(*line, column + run + skip + step)][whole] for step in (0, 1)], dtype=float)
    return pairs[:, np.isfinite(pairs).all(0)]
