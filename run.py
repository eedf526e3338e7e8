"""Set up `.venv` with nothing but Python, then run the demo or the tests: python3 run.py demo|test"""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "demo": (".", "msan", "demo", "--overwrite"),
    "test": (".[dev]", "pytest", "-q", "-n", "2", "--dist", "loadfile"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    package, program, *arguments = TASKS[parser.parse_args().task]
    if not any(PROGRAMS.glob("pip*")):
        # As `python -m venv` does. A copied interpreter fails on macOS, or cannot find its library.
        venv.create(PROGRAMS.parent, symlinks=os.name != "nt", with_pip=True)
    install = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--editable", package]
    sys.exit(subprocess.call(install, cwd=ROOT) or subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT))
