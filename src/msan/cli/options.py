"""Options that several commands share. The verbs check their values."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _bands(text: str) -> list[int | str]:
    names = [name.strip() for name in text.split("," if "," in text else None) if name.strip()]
    return [int(name) if name.lstrip("-").isdigit() else name for name in names]


def _number_or(word: str) -> Callable[[str], float | str]:
    def parse(text: str) -> float | str:
        try:
            return word if text.lower() == word else float(text)
        except ValueError:
            raise ValueError(f"{text!r} is neither a number nor '{word}'.") from None

    return parse


def pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if malformed := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{malformed[0]!r} is not of the form {option.metavar}.")
    return dict(value.split("=", 1) for value in values)


reading = together(
    click.option("--bands", type=_bands, metavar="1,2,3|B04,B08", help="Use these bands, in this order."),
    click.option("--bounds", type=float, nargs=4, metavar="W S E N", help="Use this part, in the raster's CRS."),
    click.option("--geographic", is_flag=True, help="--bounds are longitudes and latitudes."),
    click.option("--aoi", metavar="FILE", help="Use what lies in these polygons: GeoJSON, GeoPackage or shapefile."),
    click.option("--mask", metavar="FILE", help="Leave out these polygons, or where this raster is not zero."),
    click.option("--mask-clouds", is_flag=True, help="Leave out what the product classes as cloud or its shadow."),
    click.option("--nodata", type=_number_or("none"), metavar="V|none", help="Override the value for no data."),
    click.option(
        "--role",
        "roles",
        multiple=True,
        callback=pairs,
        metavar="BAND=ROLE",
        help="imagery, classes or alpha.",
    ),
    click.option(
        "--negatives",
        type=click.Choice(["auto", "allow", "clip"]),
        default="auto",
        help="auto allows negative results only in bands that have negative values.",
    ),
    click.option("--stack", is_flag=True, help="The sources are the bands of one raster."),
    click.option("--mosaic", is_flag=True, help="The sources are adjacent tiles."),
    click.option("--guide", multiple=True, metavar="FILE|none", help="A finer raster whose detail guides the bands."),
    click.option(
        "--blur",
        type=_number_or("auto"),
        default="auto",
        metavar="auto|SIGMA",
        help="Blur to undo, in input pixels.",
    ),
    click.option("--calibration", metavar="FILE", help="Reuse what `msan info --json` measured."),
)
computing = together(
    click.option("--device", help="cpu, cuda, cuda:1 or mps.  [default: the best present]"),
    click.option("--precision", type=click.Choice(["auto", "float32", "bfloat16"]), default="auto"),
)
scale = click.option("--scale", type=click.Choice([2, 3, 4]), help="[default: 4, or the model's]")
scale_or_1 = click.option(
    "--scale",
    type=click.Choice([1, 2, 3, 4]),
    help="From the finest band that is written.  [default: 4, or the model's]",
)
look = click.option("--look", type=click.Choice(["faithful", "sharp"]), help="sharp synthesises texture.")
model = together(click.option("--model", metavar="FILE", help="A model from `msan train`.  [default: bundled]"), look)
overwrite = click.option("--overwrite", is_flag=True, help="Replace existing outputs.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Show only warnings and errors.")
