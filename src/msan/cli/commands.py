"""The commands."""

import os
from typing import Any

import click

import msan
from msan.cli import options
from msan.cli.terminal import reporting


@click.group("msan", context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="msan")
def main() -> None:
    """Sharpen satellite and aerial imagery 2-4x, learning from the imagery itself."""


main.command_class = options.Command


@main.command(epilog="Example: msan demo")
@click.argument("folder", default="msan-demo", metavar="[DIR]")
@options.overwrite
@options.quiet
def demo(quiet: bool, **arguments: Any) -> None:
    """Try msan on a bundled Sentinel-2 sample. It writes a GeoTIFF, a before-and-after picture and a report."""
    with reporting(quiet) as progress:
        paths = msan.demo(progress=progress, **arguments)
    click.echo("\n".join(map(str, paths)))


@main.command(
    epilog="""\b
Examples:
  msan upscale orthophoto.tif -o sharper.tif
  msan upscale SENTINEL2.zip --scale 1 -o 10m.tif
  msan upscale LANDSAT.tar --scale 2 -o pansharpened.tif"""
)
@click.argument("sources", nargs=-1, required=True, metavar="SRC...")
@click.option("-o", "--output", required=True, metavar="DST", help="A file, or a folder for several sources.")
@options.scale_or_1
@options.model
@click.option("--uncertainty", metavar="FILE", help="Also write each pixel's expected error, in the data's units.")
@click.option("--cog", is_flag=True, help="Write a Cloud Optimized GeoTIFF.")
@click.option(
    "--co",
    multiple=True,
    callback=options.pairs,
    metavar="NAME=VALUE",
    help="A GDAL creation option, such as COMPRESS=ZSTD.",
)
@options.reading
@options.computing
@click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster.")
@click.option("--tile", type=int, metavar="N", help="Input pixels a side in each tile. Smaller takes less memory.")
@click.option("--dry-run", is_flag=True, help="Print the output's grid and each decision, and write nothing.")
@options.overwrite
@options.quiet
def upscale(quiet: bool, **arguments: Any) -> None:
    """Enlarge and sharpen imagery. SRC is a raster, a Sentinel-2 or Landsat product, a STAC item, or a folder."""
    with reporting(quiet) as progress:
        results = msan.upscale(progress=progress, **arguments)
    for result in results:
        click.echo(result if arguments["dry_run"] else result.path)


@main.command(epilog="Example: msan train scenes/ -o mine.safetensors --minutes 5")
@click.argument("imagery", nargs=-1, required=True, metavar="IMAGERY...")
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@options.scale
@click.option(
    "--recipe",
    type=click.Choice(["faithful", "sharp", "guided", "paper"]),
    default="faithful",
    show_default=True,
    help="What to train: a look, the network for bands that have finer ones, or MSAN as published.",
)
@click.option("--size", metavar="SIZE", help="tiny, small, medium, large or paper.  [default: the recipe's]")
@click.option("--references", metavar="DIR", help="Unpaired sharp images, for the adversarial stage.")
@click.option("--minutes", type=float, help="Stop after this long.  [default: the recipe's]")
@click.option("--steps", type=int, help="Stop after this many steps.")
@click.option("--model", metavar="FILE", help="Start from this model.  [default: bundled]")
@click.option("--from-scratch", is_flag=True, help="Start from random weights.")
@click.option("--config", metavar="TOML", help="Settings to lay over the recipe.")
@click.option("--seed", type=int, default=0, help="Of the first weights and of all sampling.")
@options.reading
@options.computing
@options.overwrite
@options.quiet
def train(quiet: bool, **arguments: Any) -> None:
    """Learn a model from your imagery. The same command resumes after an interruption."""
    leads = "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"  # one of torchrun's processes speaks
    with reporting(quiet or not leads) as progress:
        trained = msan.train(progress=progress, **arguments)
    if leads:
        click.echo(trained)


@main.command(epilog="Example: msan evaluate scene.tif --report report.html")
@click.argument("sources", nargs=-1, required=True, metavar="SRC...")
@click.option("--reference", metavar="PATH", help="Score SRC, as finished results, against this file or folder.")
@options.scale
@options.model
@click.option("--report", metavar="FILE.html", help="Also write a page with crops to compare, and the scores.")
@click.option("--add-blur", type=float, default=0, metavar="SIGMA", help="Blur by this many reduced pixels too.")
@click.option("--lpips", is_flag=True, help="Add LPIPS, which downloads VGG-16 once.")
@click.option("--vgg", metavar="NAME|FILE", help="Where LPIPS gets VGG-16.  [default: timm/vgg16.tv_in1k]")
@options.reading
@options.computing
@options.as_json
@options.overwrite
@options.quiet
def evaluate(quiet: bool, as_json: bool, **arguments: Any) -> None:
    """Find out whether msan helps on your imagery.

    The imagery is reduced, restored by the model and by bicubic, and compared with itself. With --reference, SRC are
    finished results, which are compared with that.
    """
    from msan.cli.tables import show_evaluation

    with reporting(quiet) as progress:
        evaluation = msan.evaluate(progress=progress, **arguments)
    if as_json:
        click.echo(evaluation.model_dump_json(indent=2))
    else:
        show_evaluation(evaluation)
    if evaluation.failures:
        raise click.ClickException(f"{evaluation.failures} of the sources could not be scored.")


@main.command(epilog="Example: msan info scene.tif --json > calibration.json")
@click.argument("sources", nargs=-1, required=True, metavar="RASTER|MODEL")
@options.reading
@options.as_json
@options.quiet
def info(quiet: bool, as_json: bool, **arguments: Any) -> None:
    """Show a raster's bands, blur and noise, or what a model is."""
    from msan.cli.tables import show_info, show_json

    with reporting(quiet):
        facts = msan.info(**arguments)
    if as_json:
        show_json(facts)
    else:
        show_info(facts)


@main.command(epilog="Example: msan export -o msan_x4.onnx")
@click.argument("model", required=False, metavar="[MODEL]")
@click.option("-o", "--output", required=True, metavar="FILE.onnx", help="The file to write.")
@options.scale
@options.look
@click.option("--deepness", is_flag=True, help="Write the form that the QGIS Deepness plugin reads.")
@click.option("--calibration", metavar="FILE", help="From `msan info --json`, to bake in with --deepness.")
@options.overwrite
@options.quiet
def export(quiet: bool, **arguments: Any) -> None:
    """Write a model, by default the bundled one, as ONNX."""
    with reporting(quiet):
        path = msan.export(**arguments)
    click.echo(path)
