"""Options that several commands share. The verbs check their values."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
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
            raise click.BadParameter(f"{text!r} is neither a number nor '{word}'.") from None

    return parse


def pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if malformed := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{malformed[0]!r} is not of the form {option.metavar}.")
    return dict(value.split("=", 1) for value in values)


class ReadingOption(click.Option):
    """One of those that say how to read the input."""


class Command(click.Command):
    """Its help lists the reading options apart, since they are the same for every command."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for option in self.get_params(context):
            if isinstance(option, click.Option) and (record := option.get_help_record(context)):
                sections["How to read the input" if isinstance(option, ReadingOption) else "Options"].append(record)
        for title in sorted(sections, reverse=True):
            with formatter.section(title):
                formatter.write_dl(sections[title])


_reading = partial(click.option, cls=ReadingOption)

reading = together(
    _reading("--bands", type=_bands, metavar="1,2,3|B04,B08", help="Use these bands, in this order."),
    _reading("--bounds", type=float, nargs=4, metavar="W S E N", help="Use this part, in the raster's CRS."),
    _reading("--geographic", is_flag=True, help="Take --bounds as longitudes and latitudes."),
    _reading("--aoi", metavar="FILE", help="Use what lies in these polygons: GeoJSON, GeoPackage or shapefile."),
    _reading("--mask", metavar="FILE", help="Leave out these polygons, or where this raster is not zero."),
    _reading("--mask-clouds", is_flag=True, help="Leave out what the product classes as cloud or its shadow."),
    _reading(
        "--nodata", type=_number_or("none"), metavar="V|none", help="The value that marks gaps.  [default: the file's]"
    ),
    _reading(
        "--role",
        "roles",
        multiple=True,
        callback=pairs,
        metavar="BAND=ROLE",
        help="Say that a band holds imagery, classes or alpha, as in 4=imagery. Only imagery is sharpened.",
    ),
    _reading(
        "--negatives",
        type=click.Choice(["auto", "allow", "clip"]),
        default="auto",
        help="Whether results may be negative. By default they may in bands that have negative values.",
    ),
    _reading("--stack", is_flag=True, help="Read the sources as the bands of one raster."),
    _reading("--mosaic", is_flag=True, help="Read the sources as adjacent tiles, which then meet without seams."),
    _reading(
        "--guide",
        multiple=True,
        metavar="FILE|none",
        help="Take detail from this finer raster too, such as a panchromatic band. 'none' turns off all guiding.",
    ),
    _reading(
        "--blur",
        type=_number_or("auto"),
        default="auto",
        metavar="auto|SIGMA",
        help="The Gaussian blur to undo, from 0 to 1 input pixels. More is sharper, until edges ring. "
        "By default it is measured.",
    ),
    _reading("--calibration", metavar="FILE", help="Reuse what `msan info --json` measured, to treat rasters alike."),
)
computing = together(
    click.option("--device", metavar="NAME", help="cpu, cuda, cuda:1 or mps.  [default: the best present]"),
    click.option(
        "--precision",
        type=click.Choice(["auto", "float32", "bfloat16"]),
        default="auto",
        help="Of the network. By default the quickest that the hardware has, which may be int8.",
    ),
)
scale = click.option(
    "--scale", type=click.Choice([2, 3, 4]), help="How many times to enlarge.  [default: 4, or the model's]"
)
scale_or_1 = click.option(
    "--scale",
    type=click.Choice([1, 2, 3, 4]),
    help="How many times to enlarge the finest band that is written. 1 brings Sentinel-2 to 10 m, and 2 pan-sharpens "
    "Landsat.  [default: 4, or the model's]",
)
look = click.option(
    "--look",
    type=click.Choice(["faithful", "sharp"]),
    help="'sharp' synthesises texture, for pictures and not for measurement.  [default: faithful]",
)
model = together(click.option("--model", metavar="FILE", help="A model from `msan train`.  [default: bundled]"), look)
overwrite = click.option("--overwrite", is_flag=True, help="Replace existing outputs.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Show only warnings and errors.")
