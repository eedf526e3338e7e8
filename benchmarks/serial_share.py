"""How much of a run only one core can do, and what that leaves to gain from more cores.

It starts as many workers as --cores says, however few cores the machine has. So the memory is that of such a machine.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import header, row
from timing import mirrored, parser

# The main thread starts up, reads, and hands tiles to the writer. Other threads calibrate, enlarge and compress.
CLOCKED = """
import resource, sys, time, torch
from msan.cli import main
torch.set_num_threads(int(sys.argv[1]))
main(sys.argv[2:], standalone_mode=False)
print(time.thread_time(), time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)
"""


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--side", type=int, default=3072)
    arguments.add_argument("--cores", type=int, nargs="+", default=[2, 4, 16])
    args = arguments.parse_args()

    header("Cores", "Core-seconds", "In the main thread", "Seconds, at best", "Peak GB")
    with tempfile.TemporaryDirectory() as folder:
        source, result = mirrored(args.scene, Path(folder, "in.tif"), args.side, 4, tiled=True), Path(folder, "out.tif")
        for cores in args.cores:
            command = [sys.executable, "-c", CLOCKED, str(cores), "upscale", source, "-o", result, "-q", "--overwrite"]
            serial, total, memory = map(float, subprocess.check_output(command, text=True).split()[-3:])
            seconds = serial + (total - serial) / cores
            row(cores, f"{total:.1f}", f"{serial / total:.0%}", f"{seconds:.1f}", memory)


if __name__ == "__main__":
    main()
