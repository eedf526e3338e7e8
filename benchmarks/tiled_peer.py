"""For speed.py: tiled_peer.py span|compact shipped|tuned PRECISION STAND_IN SRC DST, a peer in a plain tiled loop.

Random weights give noise, which is slow to compress. So each tile is converted as a real one would be, and then a
real result's pixels, from the NumPy file STAND_IN, are written in its place.
"""

import sys
import warnings

import numpy as np
import rasterio
import torch
from spandrel.architectures.Compact import Compact
from spandrel.architectures.SPAN import SPAN
from timing import AS_MSAN_WRITES, tiles

from msan.model.device import choose_device

warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)

NETWORKS = {
    "span": lambda: SPAN(num_in_ch=3, num_out_ch=3, feature_channels=28, upscale=4),
    "compact": lambda: Compact(num_feat=64, num_conv=32, upscale=4),
}


@torch.inference_mode()
def main(name, form, precision, stand_in, source, result):
    pixels = np.load(stand_in)
    dtype = choose_device("cpu", precision)[1] if form == "tuned" else torch.float32
    layout = torch.channels_last if form == "tuned" else torch.contiguous_format
    network = NETWORKS[name]().eval().to(dtype, memory_format=layout)
    with rasterio.open(source) as src:
        height, width = src.shape
        options = {"dtype": src.dtypes[0], "bigtiff": "if_safer", "num_threads": "all_cpus", **AS_MSAN_WRITES}
        with rasterio.open(result, "w", "GTiff", 4 * width, 4 * height, 3, **options) as dst:
            for core, held, within in tiles(src.shape):
                tile = torch.from_numpy(src.read(window=held))[None] / 65535
                fine = network(tile.to(dtype, memory_format=layout))[0]
                rows, columns = (slice(4 * axis.start, 4 * axis.stop) for axis in within)
                values = fine[:, rows, columns].float().mul_(65535).clamp_(0, 65535).round_().to(torch.uint16)
                _, tile_height, tile_width = values.contiguous().shape
                dst.write(pixels[:, :tile_height, :tile_width], window=tuple((4 * a, 4 * b) for a, b in core))


if __name__ == "__main__":
    main(*sys.argv[1:])
