"""Check a device against the CPU's float32 result, and time it. It needs no data but the bundled sample.

A difference is the worst band's RMS, as a share of that band's range. The exit status is 1 if one is over its limit.
The writer's share is the part of the time from file to file that the same job saves from array to array.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import header, read, row
from timing import mirrored

import msan
from msan.model import choose_device
from msan.sample import SAMPLE

# Float32 leaves room for another order of summing, and none for TF32, which keeps 10 bits.
LIMITS = {"float32": 2e-5, "bfloat16": 1e-3}


def jobs():
    """In floats, so that rounding hides nothing."""
    fine, coarse = (read(path).astype(np.float32) for path in SAMPLE[:2])
    holed = fine.copy()
    holed[:, 40:60, 70:130] = np.nan
    return {
        "Four bands at x4": partial(msan.upscale, fine),
        "With a gap, at x3, in small tiles": partial(msan.upscale, holed, scale=3, tile=100),
        "Guided, at x2": partial(msan.upscale, coarse[:2], guide=fine, scale=2),
    }


def difference(result, expected):
    if not np.array_equal(np.isnan(result), np.isnan(expected)):
        return np.inf
    spans = np.nanmax(expected, (1, 2)) - np.nanmin(expected, (1, 2))
    return np.max(np.sqrt(np.nanmean((result - expected) ** 2, (1, 2))) / spans)


def check(device):
    header("Job", "Precision", "Difference", "Limit", "")
    passes = []
    for name, job in jobs().items():
        expected = job(device="cpu", precision="float32")
        for precision, limit in LIMITS.items():
            found = difference(job(device=device, precision=precision), expected)
            passes.append(found <= limit)
            row(name, precision, f"{found:.1e}", f"{limit:.0e}", "passes" if passes[-1] else "FAILS")
    return all(passes)


def seconds(job, runs):
    def once():
        started = time.perf_counter()
        job()
        return time.perf_counter() - started

    return median(once() for _ in range(runs))


def measure(device, side, runs):
    header(f"{side} px of three bands at x4", "File to file, s", "Array to array, s", "The writer's share")
    with tempfile.TemporaryDirectory() as folder:
        source, output = mirrored(SAMPLE[0], Path(folder, "in.tif"), side), Path(folder, "out.tif")
        for name in dict.fromkeys([device, "cpu"]):
            to_array = partial(msan.upscale, read(source), device=name)
            to_file = partial(msan.upscale, source, output, device=name, overwrite=True)
            to_array()  # a GPU prepares its kernels for each new shape
            whole, unwritten = seconds(to_file, runs), seconds(to_array, runs)
            row(name, whole, unwritten, f"{1 - unwritten / whole:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", help="cuda, cuda:1, mps, or cpu to try the script. By default the best one")
    parser.add_argument("--side", type=int, default=3072, help="of the raster that is timed")
    parser.add_argument("--runs", type=int, default=3, help="to take the median of")
    args = parser.parse_args()

    device, precision = choose_device(args.device)
    if device.type == "cpu" and not args.device:
        raise SystemExit("PyTorch finds no GPU that it can use. To try the script, pass --device cpu.")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}, timed in {precision}, with {torch.get_num_threads()} CPU threads and PyTorch {torch.__version__}")
    is_right = check(str(device))
    measure(str(device), args.side, args.runs)
    if not is_right:
        raise SystemExit(f"{device} does not give the CPU's result.")


if __name__ == "__main__":
    main()
