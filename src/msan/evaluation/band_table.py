"""Each band's scores, as the terminal and the page show them."""

from typing import NamedTuple

from msan.evaluation.scores import Scores
from msan.evaluation.verdict import gain_of


class BandTable(NamedTuple):
    headers: list[str]
    rows: list[tuple[str | float | None, ...]]


def band_table(methods: dict[str, Scores]) -> BandTable:
    """The gain comes first, so that a narrow screen shows it. Empty columns are left out."""
    bands = {method: scores.bands for method, scores in methods.items()}
    columns: dict[str, list[str | float | None]] = {"band": [band.name for band in next(iter(bands.values()))]}
    if "model" in bands:
        gains = map(gain_of, bands["model"], bands["bicubic"])
        columns["gain dB"] = [None if gain is None else f"{gain:+.2f}" for gain in gains]
        columns["overshoot"] = [None if b.overshoot is None else f"{b.overshoot:.1%}" for b in bands["model"]]
    columns |= {f"PSNR {method}": [band.psnr for band in its] for method, its in bands.items()}
    columns |= {f"SSIM {method}": [band.ssim for band in its] for method, its in bands.items()}
    shown = {header: cells for header, cells in columns.items() if any(cell is not None for cell in cells)}
    return BandTable(list(shown), list(zip(*shown.values(), strict=True)))
