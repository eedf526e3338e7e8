"""The manual's examples run as written."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from affine import Affine
from helpers import PLACE, imagery, run, write

from msan.training.recipe import load_recipe

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["upscaling", "training", "evaluating"])
def test_examples(page):
    for name in ("scene", "later", "tiles/west", "B2"):
        write(f"{name}.tif", imagery(64, 64))
    write("tiles/east.tif", imagery(64, 64), transform=PLACE["transform"] @ Affine.translation(64, 0))
    write("B11.tif", imagery(32, 32, 1), transform=PLACE["transform"] @ Affine.scale(2))

    blocks = re.findall(r"```(\w+)\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL)
    assert blocks
    for language, text in blocks:
        if language == "python":
            exec(text, {})
        elif language == "toml":
            load_recipe("paper", tomllib.loads(text))
        else:
            for line in text.splitlines():
                command, _, target = line.partition(" > ")
                result = run(*shlex.split(command, comments=True)[1:])
                assert result.exit_code == 0, result.stderr
                if target:
                    Path(target).write_text(result.stdout)
