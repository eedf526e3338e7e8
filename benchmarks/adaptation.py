"""What `msan train` adds to the bundled models. It sees only what a user would have. Gains over bicubic in dB.

pairs       true pairs, with one run for each
places      true pairs of Sentinel-2, with one run for all the places
sentinel2   guided, under Wald's protocol with the sensor's kernel, with one run for all the places
true        guided at the true scale, likewise
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import guided
import numpy as np
from common import header, row, signed, write
from methods import by_msan
from true_pairs import INFRARED, RED_EDGE, named, pairs_in, scorer

import msan


def compare(results, imagery, folder, minutes, **options):
    """`results` has a function from a model to its gain, for each scene."""
    model = msan.train(imagery, Path(folder, "model"), minutes=minutes, nodata="none", **options)
    for name, gain_of in results.items():
        before, after = gain_of(None), gain_of(model.path)
        row(name, model.steps, *signed(before, after, after - before))
        yield after - before


def unguided(pairs, minutes):
    def gain_of(coarse, scale, score, model):
        return score(by_msan(coarse, scale, model=model))

    with tempfile.TemporaryDirectory() as folder:
        results = {}
        for name, coarse, fine in pairs:
            write(Path(folder, f"{name}.tif"), coarse)
            scale = len(fine) // coarse.shape[1]
            results[name] = partial(gain_of, coarse, scale, scorer(coarse, fine))
        yield from compare(results, sorted(Path(folder).glob("*.tif")), folder, minutes, scale=scale)


def with_guides(scenes, minutes):
    def gain_of(coarse, guides, score, model):
        return score(guided.by_msan(coarse, guides, model, "guide"))

    with tempfile.TemporaryDirectory() as folder:
        results, stacks = {}, []
        for name, coarse, guides, score in scenes:
            Path(folder, name).mkdir()
            stacks.append(guided.written(Path(folder, name), coarse, guides))
            results[name] = partial(gain_of, coarse, guides, score)
        yield from compare(results, stacks, folder, minutes, recipe="guided")


def pairs(args):
    for pair in pairs_in(args.folder):
        yield from unguided([pair], args.minutes)


def places(args):
    return unguided(pairs_in(args.folder), args.minutes)


def sentinel2(args):
    def scenes():
        for place, truth, guides in guided.sentinel2_places(args.folder):
            coarse, fine = (guided.reduced(x, guided.SENTINEL2_SIGMAS["the sensor's"], 2) for x in (truth, guides))
            yield place.name, coarse, fine, partial(guided.gain, coarse=coarse, truth=truth)

    return with_guides(scenes(), args.minutes)


def true(args):
    def scenes():
        for place, _, _ in guided.sentinel2_places(args.folder):
            coarse, guides = named(place / "20m.tif", RED_EDGE), named(place / "10m.tif", guided.VISIBLE)
            yield place.name, coarse, guides, scorer(coarse, named(place / "10m.tif", INFRARED)[0])

    return with_guides(scenes(), args.minutes)


def main():
    protocols = {protocol.__name__: protocol for protocol in (pairs, places, sentinel2, true)}
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    arguments.add_argument("folder", type=Path, help="as for true_pairs.py")
    arguments.add_argument("--protocol", choices=protocols, action="append", required=True)
    arguments.add_argument("--minutes", type=float, default=5)
    args = arguments.parse_args()
    for name in args.protocol:
        header(name, "Steps", "Bundled", "Adapted", "Difference")
        row("mean", None, None, None, *signed(np.mean([*protocols[name](args)])))


if __name__ == "__main__":
    main()
