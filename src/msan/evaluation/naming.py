"""What was scored, and how, in the user's own terms."""

import os
from collections.abc import Sequence
from pathlib import Path

from msan.files import StrPath
from msan.inference import Settings
from msan.model import Model
from msan.options import Bands, Overrides
from msan.raster import Scene

STACKED = " + "


def source_name(scene: Scene) -> str:
    """A stack is named by all its files, with the folder that they share given once."""
    paths = [member.path for member in scene.source.members or [scene.source]]
    folder = shared_folder(paths)
    return folder + STACKED.join(path.removeprefix(folder) for path in paths)


def shared_folder(names: Sequence[str]) -> str:
    """Of sources, with its last slash. As text, since a `Path` would spoil a URL."""
    paths = [name.split(STACKED)[0] for name in names]
    start = os.path.commonprefix(paths)  # noqa: RUF071, as it is cut at a slash
    return start[: max(map(start.rfind, "/\\")) + 1]


def band_names(scene: Scene, chosen: Bands | None) -> list[str]:
    """By the source's own numbers, whatever `--bands` chose, and with their descriptions."""
    names = []
    for given, band in zip(chosen or range(1, len(scene.bands) + 1), scene.bands, strict=True):
        described = f"{given} ({band.description})" if isinstance(given, int) else band.description
        names.append(described if band.description and described else str(given))
    return names


def bands_in_words(names: Sequence[str]) -> str:
    return f"band{'s' * (len(names) > 1)} {', '.join(names)}"


def protocol_in_words(settings: Settings, model: StrPath | Model | None, overrides: Overrides, add_blur: float) -> str:
    look = settings.model.card.look
    which = "the bundled model" if not model else "your model" if isinstance(model, Model) else Path(model).name
    added = f" with an added blur of {add_blur:g} px" * bool(add_blur)
    sentences = [
        f"The imagery was reduced {settings.scale} times{added}, restored by {which} "
        f"with the {look} look, and compared with itself."
    ]
    if look == "sharp":
        sentences.append("That look synthesises texture at the cost of accuracy.")
    given = [f"--blur {overrides.blur}"] * (overrides.blur != "auto") + ["--calibration"] * bool(overrides.calibration)
    if given:
        sentences.append(
            f"The blur from {' and '.join(given)} is not the reduced copy's, so only the real result is checked."
        )
    return " ".join(sentences)
