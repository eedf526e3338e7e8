"""A peer's network in a plain tiled loop, for speed.py: tiled_peer.py span|compact shipped|tuned SRC DST"""

import sys
import warnings

import numpy as np
import rasterio
import torch
from spandrel.architectures.Compact import Compact
from spandrel.architectures.SPAN import SPAN

from msan.model.device import choose_device

warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)

TILE, HALO = 512, 16
NETWORKS = {
    "span": lambda: SPAN(num_in_ch=3, num_out_ch=3, feature_channels=28, upscale=4),
    "compact": lambda: Compact(num_feat=64, num_conv=32, upscale=4),
}
AS_MSAN_WRITES = {"tiled": True, "interleave": "band", "compress": "deflate", "zlevel": 1, "predictor": 2}


@torch.inference_mode()
def main(name, form, source, result):
    dtype = choose_device("cpu")[1] if form == "tuned" else torch.float32
    layout = torch.channels_last if form == "tuned" else torch.contiguous_format
    network = NETWORKS[name]().eval().to(dtype, memory_format=layout)
    with rasterio.open(source) as src:
        height, width = src.shape
        options = {"dtype": src.dtypes[0], "bigtiff": "if_safer", "num_threads": "all_cpus", **AS_MSAN_WRITES}
        with rasterio.open(result, "w", "GTiff", 4 * width, 4 * height, 3, **options) as dst:
            for top, left in np.ndindex(-(-height // TILE), -(-width // TILE)):
                core = [(n * TILE, min(side, (n + 1) * TILE)) for n, side in ((top, height), (left, width))]
                held = [(max(0, a - HALO), min(side, b + HALO)) for (a, b), side in zip(core, src.shape, strict=True)]
                tile = src.read(window=tuple(held))
                network((torch.from_numpy(tile)[None] / 65535).to(dtype, memory_format=layout)).float()
                # Random weights give noise, which is slow to compress. Repeated pixels are quicker than real results.
                rows, columns = (slice(a - h, b - h) for (a, b), (h, _) in zip(core, held, strict=True))
                values = tile[:, rows, columns].repeat(4, 2).repeat(4, 1)
                dst.write(values, window=tuple((4 * a, 4 * b) for a, b in core))


if __name__ == "__main__":
    main(*sys.argv[1:])
