"""Time and memory up to a Sentinel-2 tile, and on a folder of small tiles. It needs 15 GB of disk."""

import tempfile
from pathlib import Path

from common import header, row
from timing import mirrored, msan, parser, timed


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--sides", type=int, nargs="*", default=[2048, 10980])
    arguments.add_argument("--tiles", type=int, default=1000, help="of 256 px and three bands")
    args = arguments.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        header("", "Seconds", "Mpx/s", "Peak GB")
        row("`msan --help`", min(timed("-m", "msan", "--help")[0] for _ in range(3)), None, None)
        for side in args.sides:
            source = mirrored(args.scene, folder / "in.tif", side, 4, tiled=True)
            seconds, memory = msan("upscale", source, "-o", folder / "out.tif")
            (folder / "out.tif").unlink()
            row(f"`upscale`, {side} px, four bands", f"{seconds:.1f}", side**2 / 1e6 / seconds, memory)
            seconds, memory = msan("train", source, "-o", folder / "model", "--steps", 300)
            row(f"`train`, 300 steps, {side} px", f"{seconds:.1f}", None, memory)
        if args.tiles:
            (folder / "tiles").mkdir()
            for number in range(args.tiles):
                mirrored(args.scene, folder / f"tiles/{number}.tif", 256, start=7 * number)
            seconds, memory = msan("upscale", folder / "tiles", "-o", folder / "results")
            row(f"{args.tiles} tiles of 256 px", f"{seconds:.1f}", args.tiles * 256**2 / 1e6 / seconds, memory)


if __name__ == "__main__":
    main()
