"""Gather the imagery of the bundled models in one folder, with the ground of the bundled sample blanked out."""

import argparse
import shutil
from pathlib import Path

import rasterio
from rasterio.features import geometry_mask
from shapely import box

from msan.sample import SAMPLE

FOLDERS = "ucmerced/train", "scenes/train", "multires/train"
SAMPLE_PLACE = "multires/train/sentinel2_virginia"


def blank_sample(path):
    with rasterio.open(SAMPLE[0]) as sample, rasterio.open(path, "r+") as raster:
        hidden = geometry_mask([box(*sample.bounds)], raster.shape, raster.transform, all_touched=True, invert=True)
        raster.nodata = 0
        raster.write(raster.read() * ~hidden)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"holds {', '.join(FOLDERS)}")
    parser.add_argument("imagery", type=Path, help="the folder to make")
    args = parser.parse_args()
    for folder in FOLDERS:
        shutil.copytree(args.data / folder, args.imagery / folder, copy_function=shutil.copyfile)
    for path in (args.imagery / SAMPLE_PLACE).glob("*.tif"):
        blank_sample(path)


if __name__ == "__main__":
    main()
