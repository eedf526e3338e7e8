"""The `msan` program, and `python -m msan`."""

import gc
import os
import sys

from msan.cli import main


def run() -> None:
    """Sweeping PyTorch's objects as it loads, and taking them apart at exit, would cost most of a second."""
    gc.set_threshold(100_000)
    try:
        main(prog_name="msan")
    except SystemExit as request:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(int(request.code or 0))


if __name__ == "__main__":
    run()
