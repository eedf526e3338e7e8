"""How much of a run only one core can do, and what that leaves to gain from more cores."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import header, row
from timing import mirrored, parser

# The main thread starts up, reads, and hands tiles to the writer. Other threads calibrate, enlarge and compress.
CLOCKED = """
import sys, time
from msan.cli import main
main(sys.argv[1:], standalone_mode=False)
print(time.thread_time(), time.process_time())
"""


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--sides", type=int, nargs="+", default=[1024, 3072, 6144])
    arguments.add_argument("--cores", type=int, default=16)
    args = arguments.parse_args()

    header("Three bands, x4", "Core-seconds", "In the main thread", f"Speed-up that allows on {args.cores} cores")
    with tempfile.TemporaryDirectory() as folder:
        for side in args.sides:
            source, result = mirrored(args.scene, Path(folder, "in.tif"), side, tiled=True), Path(folder, "out.tif")
            command = [sys.executable, "-c", CLOCKED, "upscale", source, "-o", result, "--quiet", "--overwrite"]
            printed = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, text=True)
            serial, total = map(float, printed.split()[-2:])
            share = serial / total
            row(f"{side} px", f"{total:.1f}", f"{share:.0%}", f"{1 / (share + (1 - share) / args.cores):.1f}")


if __name__ == "__main__":
    main()
