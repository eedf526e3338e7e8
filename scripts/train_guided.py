"""Train the bundled guided model, on everything but the ground of the bundled sample."""

import argparse
import shutil
from pathlib import Path

import rasterio
from rasterio.windows import Window

import msan

SAMPLE_PLACE = "sentinel2_virginia"
# In its 20 m pixels: the sample lies in rows 60 to 204 and columns 258 to 402.
AROUND_THE_SAMPLE = [Window(0, 210, 600, 390), Window(0, 0, 252, 210), Window(408, 0, 192, 210)]
AERIAL_IMAGES = 210


def cut(path, window, folder):
    """`window` counts 20 m pixels."""
    with rasterio.open(path) as source:
        window = Window(*(round(edge * 20 / source.res[0]) for edge in window.flatten()))
        place = {"width": window.width, "height": window.height, "transform": source.window_transform(window)}
        piece = folder / f"{window.row_off}_{window.col_off}_{path.name}"
        if not piece.exists():  # so that a resumed run finds the same files
            with rasterio.open(piece, "w", **source.profile | place) as file:
                file.write(source.read(window=window))
    return piece


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds multires/train, scenes/train and ucmerced/train")
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--model", help="go on from this one, and not from random weights")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    pieces, aerial = (args.output.with_name(name) for name in ("pieces", "aerial"))
    for folder in (pieces, aerial):
        folder.mkdir(parents=True, exist_ok=True)
    images = sorted((args.data / "ucmerced/train").rglob("*.webp"))
    for image in images[:: len(images) // AERIAL_IMAGES]:
        if not (aerial / image.name).exists():
            shutil.copy(image, aerial)

    imagery = [args.data / "scenes/train", aerial]
    for place in sorted((args.data / "multires/train").iterdir()):
        files = [path for path in sorted(place.glob("*.tif")) if path.stem != "60m"]
        if place.name == SAMPLE_PLACE:
            imagery += [[cut(path, window, pieces) for path in files] for window in AROUND_THE_SAMPLE]
        else:
            imagery.append(files)

    options = {name: getattr(args, name) for name in ("steps", "minutes", "model", "seed")} | {
        "from_scratch": not args.model
    }
    with msan.show_progress() as progress:
        config = Path(__file__).with_name("guided.toml")
        print(msan.train(imagery, args.output, recipe="guided", config=config, progress=progress, **options))


if __name__ == "__main__":
    main()
