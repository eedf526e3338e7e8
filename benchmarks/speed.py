"""The whole command, file to compressed file at x4, beside the peers' networks in a plain tiled loop.

Peers have random weights, which time the same. Shipped is float32. Tuned is channels last, in bfloat16 where that is
native. Start-up is the same command on 32 px. The contestants take turns, so that a busy machine slows them alike.
"""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import rasterio
from common import header, read, row
from timing import mirrored, msan, parser, timed

TILED_PEER, PEER_TILE = Path(__file__).with_name("tiled_peer.py"), 512
WITHOUT_BFLOAT16 = """
import gc; gc.disable()
import msan.model.device as device; gc.enable()
device._has_native_bfloat16 = lambda _: False
from msan.__main__ import run; run()
"""


def by_msan(cpu, source, result):
    program = ["-c", WITHOUT_BFLOAT16] if cpu == "int8" else ["-m", "msan"]
    precision = "float32" if cpu == "float32" else "auto"
    return timed(*program, "upscale", source, "-o", result, "--precision", precision, "--quiet", "--overwrite")


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--side", type=int, default=3072)
    arguments.add_argument("--runs", type=int, default=3, help="to take the median of")
    arguments.add_argument(
        "--peers", nargs="*", default=["span:shipped", "span:tuned", "compact:shipped", "compact:tuned"]
    )
    arguments.add_argument(
        "--cpu",
        choices=["this", "int8", "float32"],
        default="this",
        help="stand in for a CPU without bfloat16, or without int8 either",
    )
    args = arguments.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        small, large = (mirrored(args.scene, Path(folder, f"{side}.tif"), side) for side in (32, args.side))
        result, stand_in = Path(folder, "out.tif"), Path(folder, "stand_in.npy")
        msan("upscale", mirrored(args.scene, Path(folder, "tile.tif"), PEER_TILE), "-o", result)
        np.save(stand_in, read(result))
        contestants = {"msan": partial(by_msan, args.cpu)}
        precision = "auto" if args.cpu == "this" else "float32"
        for peer in args.peers:
            contestants[peer] = partial(timed, TILED_PEER, *peer.split(":"), precision, stand_in)

        runs = {name: [] for name in contestants}
        for _, (name, run) in product(range(args.runs), contestants.items()):
            runs[name].append((run(small, result)[0], *run(large, result)))
            with rasterio.open(result) as written:
                assert written.shape == (4 * args.side, 4 * args.side)

        header("", "Seconds", "Of which start-up", "Peak GB", "Time over msan's", "The same without start-up")
        times = {}
        for name, measured in runs.items():
            start, seconds, memory = map(median, zip(*measured, strict=True))
            times[name] = seconds, seconds - start
            ratios = (its / ours for its, ours in zip(times[name], times["msan"], strict=True))
            row(name, f"{seconds:.1f}", f"{start:.1f}", memory, *ratios)


if __name__ == "__main__":
    main()
