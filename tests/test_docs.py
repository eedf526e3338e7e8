"""The manual's examples run as written."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from affine import Affine
from downloads import landsat, safe
from helpers import PLACE, imagery, run, write

from msan.training.recipe import load_recipe

DOCS = Path(__file__).parents[1] / "docs"
PROGRAMS = Path(sys.executable).parent
JOB_FILES = {"bands/B02": "B2", "bands/B11": "B11", "pan": "B2", "colours": "B11", "orthophoto": "aerial"}
JOB_FILES |= {"first": "scene", "second": "later"}


@pytest.fixture
def shell():
    background = []

    def execute(line):
        command, _, target = line.partition(" > ")
        program, *arguments = shlex.split(command, comments=True)
        if arguments[-1] == "&":
            background.append(subprocess.Popen([PROGRAMS / program, *arguments[:-1]]))
        elif program != "msan":
            subprocess.run([PROGRAMS / program, *arguments], check=True)
        else:
            result = run(*arguments)
            assert result.exit_code == 0, result.stderr
            if target:
                Path(target).write_text(result.stdout)

    yield execute
    for process in reversed(background):
        process.terminate()
        process.wait()


@pytest.mark.parametrize(
    "page", ["jobs", "upscaling", "guiding", "training", "evaluating", "python", "export", "clusters", "products"]
)
def test_examples(page, shell):
    for name in ("scene", "later", "tiles/west", "B2"):
        write(f"{name}.tif", imagery(64, 64))
    write("aerial.tif", imagery(64, 64, dtype="uint8"))
    write("tiles/east.tif", imagery(64, 64), transform=PLACE["transform"] @ Affine.translation(64, 0))
    write("B11.tif", imagery(32, 32, 1), transform=PLACE["transform"] @ Affine.scale(2))
    if page == "jobs":
        Path("bands").mkdir()
        for name, source in JOB_FILES.items():
            shutil.copyfile(f"{source}.tif", f"{name}.tif")
        landsat("LC08_L1TP_041027_20150604_20170226_01_T1", ["B2", "B3", "B4", "B8"], ("BQA", [2720]))
    if page in ("jobs", "products"):
        shutil.make_archive("PRODUCT", "zip", "downloads", safe(folder="downloads").name)
        corners = [[15.001, 36.143], [15.004, 36.143], [15.004, 36.141], [15.001, 36.143]]
        Path("field.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        text = (DOCS / f"{page}.md").read_text("utf-8").replace("8786", str(free.getsockname()[1]))

    blocks, names = re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL), {}
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        elif language == "toml":
            load_recipe("paper", tomllib.loads(code))
        elif language != "text":  # which is what scripts/jobs.py saw an example print on real imagery
            for line in code.splitlines():
                shell(line)


def test_links_lead_somewhere():
    for page in [DOCS.with_name("README.md"), *DOCS.glob("*.md")]:
        for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
