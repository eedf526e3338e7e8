"""The whole command, file to compressed file at x4, beside the peers' networks in a plain tiled loop.

Peers have random weights, which time the same. Shipped is float32. Tuned is channels last, in bfloat16 where that is
native. Start-up is the same command on 32 px.
"""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import rasterio
from common import header, read, row
from timing import mirrored, msan, parser, timed

TILED_PEER, PEER_TILE = Path(__file__).with_name("tiled_peer.py"), 512


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--side", type=int, default=3072)
    arguments.add_argument("--runs", type=int, default=3, help="to take the median of")
    arguments.add_argument(
        "--peers", nargs="*", default=["span:shipped", "span:tuned", "compact:shipped", "compact:tuned"]
    )
    arguments.add_argument("--precision", default="auto", help="float32 stands in for a CPU without bfloat16")
    args = arguments.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        small, large = (mirrored(args.scene, Path(folder, f"{side}.tif"), side) for side in (32, args.side))
        result, stand_in = Path(folder, "out.tif"), Path(folder, "stand_in.npy")
        msan("upscale", mirrored(args.scene, Path(folder, "tile.tif"), PEER_TILE), "-o", result)
        np.save(stand_in, read(result))
        contestants = {
            "msan": lambda source, result: msan("upscale", source, "-o", result, "--precision", args.precision)
        }
        for peer in args.peers:
            contestants[peer] = partial(timed, TILED_PEER, *peer.split(":"), args.precision, stand_in)

        header("", "Seconds", "Of which start-up", "Peak GB", "Time over msan's", "The same without start-up")
        times = {}
        for name, run in contestants.items():
            start, _ = run(small, result)
            seconds, memory = map(median, zip(*(run(large, result) for _ in range(args.runs)), strict=True))
            with rasterio.open(result) as written:
                assert written.shape == (4 * args.side, 4 * args.side)
            times[name] = seconds, seconds - start
            ratios = (its / ours for its, ours in zip(times[name], times["msan"], strict=True))
            row(name, f"{seconds:.1f}", f"{start:.1f}", memory, *ratios)


if __name__ == "__main__":
    main()
