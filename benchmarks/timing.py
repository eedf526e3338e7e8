"""What the speed benchmarks share: large inputs from a small scene, and a clock around a whole process."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rasterio

AS_MSAN_WRITES = {"tiled": True, "interleave": "band", "compress": "deflate", "zlevel": 1, "predictor": 2}
TILE, HALO = 512, 16  # of a peer's loop


def parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", type=Path, help="a 16-bit raster without gaps, which is mirrored out to each size")
    return parser


def mirrored(scene, path, side, bands=3, start=0, driver="GTiff", **options):
    """Written in strips, since a child's peak memory starts from that of this process."""
    with rasterio.open(scene) as file:
        ground = file.read()[np.arange(bands) % file.count]
    rows, columns = (np.pad(np.arange(n), (0, start + side), "symmetric")[start:][:side] for n in ground.shape[1:])
    with rasterio.open(path, "w", driver, side, side, bands, dtype=ground.dtype, **options) as file:
        for top in range(0, side, 256):
            file.write(ground[:, rows[top : top + 256]][..., columns], window=((top, min(side, top + 256)), (0, side)))
    return path


def tiles(shape):
    """For a peer's loop, as rows and columns: each tile, that with its halo, and the tile's place within this."""
    for corner in np.ndindex(*(-(-side // TILE) for side in shape)):
        core = [(n * TILE, min(side, (n + 1) * TILE)) for n, side in zip(corner, shape, strict=True)]
        held = [(max(0, a - HALO), min(side, b + HALO)) for (a, b), side in zip(core, shape, strict=True)]
        yield tuple(core), tuple(held), [slice(a - h, b - h) for (a, b), (h, _) in zip(core, held, strict=True)]


def timed(*arguments):
    """Seconds, and peak memory in GB, of Python with these arguments."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed.")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def msan(*arguments):
    return timed("-m", "msan", *arguments, "--quiet", "--overwrite")
