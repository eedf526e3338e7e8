"""S1: the whole command, file to compressed file at x4, beside the peers' networks in a plain tiled loop.

Peers have random weights, which time the same. Each contestant runs in a process of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from common import header, read, row, write

HERE = Path(__file__).parent


def timed(*command):
    """Seconds, and peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="three bands without gaps, mirrored out to the size")
    parser.add_argument("--side", type=int, default=3072)
    parser.add_argument("--model", help="instead of the bundled one")
    parser.add_argument(
        "--peers",
        nargs="*",
        default=["span:shipped", "span:tuned", "compact:shipped", "compact:tuned"],
        help="shipped is float32; tuned is channels last, and bfloat16 where that is native",
    )
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "in.tif"), Path(folder, "out.tif")
        padding = ((0, 0), (0, args.side), (0, args.side))
        write(source, np.pad(read(args.scene)[:3], padding, "symmetric")[:, : args.side, : args.side])
        ours = [
            "-c",
            "from msan.cli import main; main()",
            "upscale",
            "-q",
            *(["--model", args.model] * bool(args.model)),
        ]
        commands = {"msan": [*ours, source, "-o", result]}
        commands |= {peer: [HERE / "peer.py", *peer.split(":"), source, result] for peer in args.peers}

        header("", "Seconds", "Mpx/s", "Peak GB", "Time over msan's")
        times = []
        for name, command in commands.items():
            seconds, memory = timed(*command)
            times.append(seconds)
            with rasterio.open(result) as written:
                assert written.shape == (4 * args.side, 4 * args.side)
            result.unlink()
            row(name, f"{seconds:.1f}", f"{args.side**2 / 1e6 / seconds:.3f}", memory, seconds / times[0])


if __name__ == "__main__":
    main()
