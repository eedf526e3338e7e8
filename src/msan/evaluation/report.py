"""One HTML page that needs nothing else: crops under a slider, the scores, and a verdict."""

import io
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from msan.calibration import Calibration
from msan.evaluation.pictures import Exhibit
from msan.evaluation.scores import LABELS, Evaluation, Scores
from msan.files import staged
from msan.fingerprint import VERSION
from msan.raster import Scene

CROPS = 6  # in all, which keeps the page to a few MB
NOTICEABLE = 0.1  # dB


@dataclass(frozen=True)
class Section:
    """What the page shows of one source."""

    scene: Scene
    exhibit: Exhibit
    scores: list[dict[str, Scores]]  # for each of its pixel sizes
    calibration: Calibration = field(default_factory=dict)
    decisions: list[str] = field(default_factory=list)


def write_report(path: Path, evaluation: Evaluation, sections: list[Section]) -> None:
    pages = Environment(loader=PackageLoader("msan.evaluation", "page"), autoescape=True, undefined=StrictUndefined)
    pages.filters["data_url"] = _data_url
    page = pages.get_template("report.html").render(
        evaluation=evaluation, sections=sections, labels=LABELS, verdict=_verdict(evaluation), version=VERSION
    )
    with staged(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def _verdict(evaluation: Evaluation) -> str:
    if not (mean := evaluation.mean) or any(scores.psnr is None for scores in mean.values()):
        return "There were too few valid, varying pixels to score."
    if "result" in mean:
        return f"The result matches the reference to {mean['result'].psnr:.2f} dB PSNR."
    ours, plain = mean["model"].psnr or 0, mean["bicubic"].psnr or 0
    gain = 0 if ours == plain else ours - plain  # both may be infinite
    if abs(gain) < NOTICEABLE:
        return f"msan made next to no difference here: {gain:+.2f} dB against bicubic."
    error = f"{abs(1 - 10 ** (-gain / 20)):.0%}"
    if gain > 0:
        return f"msan helped: its error is {error} smaller than bicubic's ({gain:+.2f} dB)."
    return f"msan did not bring the values closer: its error is {error} larger than bicubic's ({gain:+.2f} dB)."


def _data_url(picture: Image.Image) -> str:
    picture.save(content := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + b64encode(content.getvalue()).decode()
