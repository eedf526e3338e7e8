"""One HTML page that needs nothing else: the verdict, crops under a slider, and the scores."""

import io
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from msan.calibration import Calibration
from msan.evaluation.band_table import band_table
from msan.evaluation.naming import shared_folder
from msan.evaluation.pictures import Exhibit
from msan.evaluation.scores import LABELS, Evaluation, Scored
from msan.files import staged
from msan.fingerprint import VERSION
from msan.raster import Grid

CROPS = 6  # in all, which keeps the page to a few MB


@dataclass(frozen=True)
class Section:
    """What the page shows of one source."""

    scored: Scored
    grid: Grid
    exhibit: Exhibit | None  # only the first few sources have pictures
    calibration: Calibration = field(default_factory=dict)
    decisions: list[str] = field(default_factory=list)


def write_report(path: Path, evaluation: Evaluation, sections: list[Section]) -> None:
    pages = Environment(loader=PackageLoader("msan.evaluation", "page"), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"data_url": _data_url, "band_table": band_table}
    folder = shared_folder([section.scored.source for section in sections])  # no business of the page's readers
    page = pages.get_template("report.html").render(
        evaluation=evaluation, sections=sections, folder=folder, labels=LABELS, version=VERSION
    )
    with staged(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


def _data_url(picture: Image.Image) -> str:
    picture.save(content := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return "data:image/jpeg;base64," + b64encode(content.getvalue()).decode()
