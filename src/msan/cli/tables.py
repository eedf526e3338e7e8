"""Results as tables or JSON, on standard output."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table

from msan.calibration import READOUTS
from msan.evaluation import LABELS, Evaluation, Verdict, band_table

BAND_FACTS = {"description": "name", "role": "role", "dtype": "type", "nodata": "nodata"}
# Each with its header, its format and its meaning.
MEASUREMENTS = {
    "blur": ("blur px", ".2f", "the Gaussian sigma that is undone at x4. Smaller scales undo less"),
    "mtf_at_nyquist": ("MTF", ".2f", "the contrast that the sensor keeps at Nyquist. Sharp imagery has about 0.5"),
    "noise": ("noise", ".3g", "a rough standard deviation, in the data's units"),
    "strength": ("strength", ".0%", "how much of the model's result is used. The rest is bicubic"),
}
GUIDANCE_HEADERS = "band", "name", "guides finer by", "detail explained", "shift down px", "shift right px"
SCORES_KEY = "Higher is better for PSNR, SSIM and consistency, and lower for the spectral angle, NIQE and LPIPS."
MODEL_LABELS = {
    "model": "identity",
    "format": "file format",
    "bands": "bands in one pass",
    "start": "started from model",
    "msan": "trained by msan",
    "gain_db": "dB over bicubic on the imagery kept aside",
}


def show_evaluation(evaluation: Evaluation) -> None:
    groups = [(entry.source, entry.scores) for entry in evaluation.sources]
    if len(groups) > 1:
        groups.append(("mean", evaluation.mean))
    rows = [
        [source, method, *(getattr(scores, key) for key in LABELS)]
        for source, methods in groups
        for method, scores in methods.items()
    ]
    _table(["source", "method", *LABELS.values()], rows)
    if len(groups) == 1:
        _table(*band_table(groups[0][1]))
    if len(groups) > 1 or evaluation.errors:
        for entry in evaluation.sources:
            _show_verdict(entry.verdict, f"{entry.source}: ")
        _console().print()
    _console().print(SCORES_KEY)
    _console().print(evaluation.protocol)
    _show_verdict(evaluation.verdict)


def _show_verdict(verdict: Verdict, subject: str = "") -> None:
    _console().print("\n  ".join([subject + verdict.headline, *verdict.reasons]))


def show_info(facts: dict[str, Any]) -> None:
    if "model" in facts:
        _console().print("\n".join(f"{key}: {value}" for key, value in _flat(facts)))
        return
    _console().print("\n  ".join([facts["raster"], facts["grid"], *facts["decisions"]]))
    rows = [
        [n, *(band[key] for key in BAND_FACTS), *(_measured(band, key) for key in MEASUREMENTS)]
        for n, band in enumerate(facts["bands"], 1)
    ]
    _table(["band", *BAND_FACTS.values(), *(header for header, _, _ in MEASUREMENTS.values())], rows)
    _console().print("\n".join(f"{header}: {meaning}." for header, _, meaning in MEASUREMENTS.values()))
    guided = [
        [n, band["description"], its["ratio"], f"{its['explained']:.0%}", *(f"{x:+z.2f}" for x in its["shift"])]
        for n, (band, entry) in enumerate(zip(facts["bands"], facts["calibration"], strict=True), 1)
        if entry and (its := entry["guidance"])
    ]
    if guided:
        _table(GUIDANCE_HEADERS, guided)


def _measured(band: dict[str, Any], key: str) -> str | None:
    return format(band[key], MEASUREMENTS[key][1]) if key in band else None


def show_json(facts: dict[str, Any]) -> None:
    """A raster's JSON is a calibration that users edit, so it holds no setting twice."""
    if "calibration" in facts:
        facts = facts | {"bands": [{k: v for k, v in band.items() if k not in READOUTS} for band in facts["bands"]]}
    click.echo(json.dumps(facts, indent=2))


def _flat(facts: dict[str, Any]) -> list[tuple[str, Any]]:
    """A model's card, less the settings that only `--json` has room for."""
    own = facts | facts["provenance"]
    own["size"] = "{modules} modules of {blocks} blocks, {width} channels wide".format(**facts["size"])
    own["scales"] = ", ".join(f"x{scale}" for scale in facts["scales"])
    shown = [key for key, value in own.items() if key not in ("provenance", "settings") and value is not None]
    return [(MODEL_LABELS.get(key, key), own[key]) for key in shown]


def _table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Leaves out columns that are empty."""
    rows = list(rows)
    shown = [n for n in range(len(headers)) if any(row[n] is not None for row in rows)]
    table = Table(*(headers[n] for n in shown), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(_text(row[n]) for n in shown))
    # Wide enough never to cut a number short.
    _console(width=1000).print(table)


def _text(value: Any) -> str:
    return "" if value is None else f"{value:#.4g}" if isinstance(value, float) else str(value)


def _console(width: int | None = None) -> Console:
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, width=width)
