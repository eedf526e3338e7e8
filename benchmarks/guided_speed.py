"""Time and peak memory of bringing Sentinel-2's bands to 10 m, file to compressed file, beside DSen2 in a plain loop.

A whole tile is --side 10980, and takes 4 GB of temporary files. OMP_NUM_THREADS holds both to fewer cores.
"""

import argparse
import resource
import tempfile
from functools import partial
from pathlib import Path

import rasterio
from affine import Affine
from common import header, row
from timing import mirrored, msan, timed


def enlarged(source, folder, side):
    metres = int(source.stem[:-1])
    place = {"crs": "EPSG:32633", "transform": Affine.scale(metres, -metres), "tiled": True}
    with rasterio.open(source) as file:
        return mirrored(source, Path(folder, source.name), 10 * side // metres, file.count, **place)


def processor_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("place", type=Path, help="holds 10m.tif and 20m.tif, which are mirrored out to the size")
    arguments.add_argument("--side", type=int, default=3072, help="in 10 m pixels: a multiple of 6")
    arguments.add_argument("--dsen2", metavar="FILE", help="DSen2 as ONNX, with the inputs `fine` and `coarse`")
    arguments.add_argument("--60m", dest="coarsest", action="store_true", help="give msan 60m.tif too")
    args = arguments.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        names = ["10m.tif", "20m.tif", *["60m.tif"] * args.coarsest]
        sources, result = [enlarged(args.place / name, folder, args.side) for name in names], Path(folder, "out.tif")
        contestants = {"msan": partial(msan, "upscale", *sources, "--stack", "--scale", 1, "-o")}
        if args.dsen2:
            contestants["DSen2"] = partial(timed, Path(__file__).with_name("tiled_dsen2.py"), args.dsen2, *sources[:2])

        header("", "Bands", "Seconds", "Processor seconds", "Peak GB", "Time over msan's")
        times = {}
        for name, run in contestants.items():
            before = processor_seconds()
            times[name], memory = run(result)
            with rasterio.open(result) as written:
                assert written.shape == (args.side, args.side)
                row(name, written.count, times[name], processor_seconds() - before, memory, times[name] / times["msan"])


if __name__ == "__main__":
    main()
