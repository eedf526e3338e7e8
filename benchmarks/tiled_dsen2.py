"""DSen2 under ONNX Runtime in a plain tiled loop, for guided_speed.py: tiled_dsen2.py ONNX 10M 20M DST"""

import os
import sys

import numpy as np
import rasterio
from timing import AS_MSAN_WRITES, tiles

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def main(path, ten_metres, twenty_metres, result):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    network = onnxruntime.InferenceSession(path, options)
    with rasterio.open(ten_metres) as fine, rasterio.open(twenty_metres) as coarse:
        profile = fine.profile | AS_MSAN_WRITES | {"count": fine.count + coarse.count, "num_threads": "all_cpus"}
        with rasterio.open(result, "w", **profile, bigtiff="if_safer") as dst:
            for core, held, (rows, columns) in tiles(fine.shape):
                guides, bands = fine.read(window=held), coarse.read(window=tuple((a // 2, b // 2) for a, b in held))
                inputs = {"fine": guides[None].astype(np.float32), "coarse": bands[None].astype(np.float32)}
                sharpened = network.run(None, inputs)[0][0].round().clip(0, np.iinfo(bands.dtype).max)
                dst.write(np.concatenate([guides, sharpened.astype(bands.dtype)])[:, rows, columns], window=core)


if __name__ == "__main__":
    main(*sys.argv[1:])
