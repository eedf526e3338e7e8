"""The paper's experiments on any folder of images. Without a budget, they run at the paper's full setting.

Everything is kept in the work folder, so the same command goes on after an interruption.
"""

import argparse
import random
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
from common import blurred, header, images_in, read, reduce_images, row, stored, write
from methods import add_peer_option, peers_of
from PIL import Image, ImageDraw

import msan
from msan.cli.memory import tune_allocator

SCALE = 4
STAGES = ("content", "perceptual", "adversarial")
GAUSSIANS = [(3, 0.8), (5, 1.2), (7, 1.6)]
PICTURED = {
    "Bicubic": "Bicubic",
    "MSAN w/o PCC & PDC": "Stage 1: CC",
    "MSAN w/o PDC": "Stage 2: PCC",
    "MSAN": "Stage 3: PDC",
    "Original": "Original",
}


def softened(image):
    """The paper's complex degradation: a Gaussian on the reduced image."""
    return Image.fromarray(stored(blurred(np.array(image).transpose(2, 0, 1), 0.3), np.uint8).transpose(1, 2, 0))


DEGRADATIONS = {"bicubic": None, "complex": softened}


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--references", type=Path, required=True, help="unpaired sharp images")
    parser.add_argument("--work", type=Path, required=True, help="for models, results and the picture")
    parser.add_argument("--steps", type=int, default=200_000, help="for each stage of the paper's recipe")
    parser.add_argument("--our-steps", type=int, help="for each of our recipes; by default as for the paper's three")
    parser.add_argument("--gaussian-steps", type=int, help="for each Gaussian in PCC1; by default as for a stage")
    parser.add_argument("--size", default="paper", help="of every generator")
    parser.add_argument("--config", type=Path, help="TOML to lay over the paper's recipe")
    parser.add_argument("--perceptual", type=int, help="how many of the scored images get LPIPS; by default all")
    parser.add_argument("--split", choices=["test", "validation"], default="test", help="the images to score")
    parser.add_argument("--degradations", nargs="+", choices=DEGRADATIONS, default=list(DEGRADATIONS))
    parser.add_argument("--skip", nargs="+", choices=["no_cc", "gaussians", "ours"], default=[], help="rows to omit")
    add_peer_option(parser)
    parser.add_argument(
        "--results",
        type=Path,
        action="append",
        default=[],
        help="another method: its results for WORK/SPLIT/D/reduced, in a sub-folder D for bicubic and for complex",
    )
    return parser.parse_args()


def split(images):
    images = random.Random(0).sample(images, len(images))
    first, second = round(0.7 * len(images)), round(0.85 * len(images))
    return {"train": images[:first], "validation": images[first:second], "test": images[second:]}


def train_all(images, args):
    """The models of the ablation, of our recipes, and of the comparison of Gaussians."""
    base = tomllib.loads(args.config.read_text("utf-8-sig")) if args.config else {}

    def trained(name, **options):
        path = args.work / f"{name}.safetensors"
        if not path.exists():
            print(msan.train(images, path, size=args.size, nodata="none", **options), flush=True)
        return path

    def published(name, stages, changes=None, steps=None, **options):
        own = {stage: base.get("stages", {}).get(stage, {}) | {"skip": stage not in stages} for stage in STAGES}
        if "content" not in stages and "model" not in options:
            own = {stage: it | {"losses": it.get("losses", {}) | {"cc": 0}} for stage, it in own.items()}
        config = base | {"stages": own} | (changes or {})
        steps = steps or args.steps * len(stages)
        return trained(name, recipe="paper", references=args.references, steps=steps, config=config, **options)

    whole = published("msan", STAGES)
    first, second = (whole.with_name(f"{whole.name}.run") / f"{stage}.safetensors" for stage in STAGES[:2])
    models = {"MSAN w/o PCC & PDC": first, "MSAN w/o PDC": second}
    if "no_cc" not in args.skip:
        models["MSAN w/o CC"] = published("no_cc", STAGES[1:])
    models["MSAN"] = whole
    gaussians = {}
    for size, sigma in () if "gaussians" in args.skip else GAUSSIANS:
        changes = {"gaussian": {"size": size, "sigma": sigma}}
        model = published(f"gaussian{size}", STAGES[1:2], changes, args.gaussian_steps, model=first)
        gaussians[f"{size} x {size}, sigma {sigma}"] = model
    for recipe in () if "ours" in args.skip else ("faithful", "sharp"):
        steps = args.our_steps or 3 * args.steps
        models[f"`{recipe}`"] = trained(recipe, recipe=recipe, from_scratch=True, blur=0, steps=steps)
    return models, gaussians


def results_of(model, folder):
    results = folder / f"{model.parent.name}.{model.stem}"
    msan.upscale(folder / "reduced", results, model=model, blur=0, nodata="none")
    return results


def results_of_peer(name, method, folder):
    results = folder / f"peer.{name}"
    results.mkdir(exist_ok=True)
    for source in images_in(folder / "reduced"):
        write(results / f"{source.stem}.tif", method(read(source), SCALE))
    return results


def grid(bands):
    """The RMS of what repeats with each input pixel: the root of the power at the lattice's frequencies.

    A Hann window keeps slopes of brightness from counting.
    """
    window = np.outer(*(np.hanning(side) for side in bands.shape[1:]))
    cells = (bands * window).reshape(len(bands), -1, SCALE, bands.shape[2] // SCALE, SCALE)
    phases = cells.sum((1, 3)) * SCALE**2 / window.sum()
    return phases.var((1, 2)).mean() ** 0.5


def local_grid(bands, side=32):
    """The same in small windows, where a pattern that changes with the ground cannot cancel out."""
    corners = np.ndindex(bands.shape[1] // side, bands.shape[2] // side)
    return np.mean([grid(bands[:, i * side : (i + 1) * side, j * side : (j + 1) * side]) for i, j in corners])


@cache
def figures(results, originals, with_lpips):
    """A table's cells for a folder of results. LPIPS is slow, so it covers only the images named."""
    evaluation = msan.evaluate(results, reference=originals, nodata="none")
    mean, each = evaluation.mean["result"], (source.scores["result"] for source in evaluation.sources)
    # On a small image of regular texture NIQE can reach hundreds, which would decide a mean.
    niqes = [scores.niqe for scores in each if scores.niqe]
    niqe = np.median(niqes) if niqes else None
    grids = np.mean([(grid(bands), local_grid(bands)) for bands in map(read, images_in(results))], 0)
    if results == originals:
        return None, None, None, niqe, *grids
    ours, theirs = ([p for p in images_in(f) if p.stem in with_lpips] for f in (results, originals))
    lpips = msan.evaluate(ours, reference=theirs, nodata="none", lpips=True).mean["result"].lpips if ours else None
    return mean.psnr_y, f"{mean.ssim_y:.4f}", lpips and f"{lpips:.3f}", niqe, *grids


def picture(folders, names, path, side=96, zoom=2):
    """A column for each folder, and a row for the middle of each image."""
    step = side * zoom
    sheet = Image.new("RGB", (len(folders) * step, len(names) * step))
    for column, (label, folder) in enumerate(folders.items()):
        for line, name in enumerate(names):
            image = Image.fromarray(read(next(folder.glob(f"{name}.*"))).transpose(1, 2, 0))
            left, top = (image.width - side) // 2, (image.height - side) // 2
            crop = image.crop((left, top, left + side, top + side))
            sheet.paste(crop.resize((step, step), Image.NEAREST), (column * step, line * step))
        ImageDraw.Draw(sheet).text((column * step + 6, 4), label, font_size=16, stroke_width=2, stroke_fill="black")
    sheet.save(path, quality=92, subsampling=0)


def main():
    args = arguments()
    tune_allocator()
    parts = split(images_in(args.folder))
    models, gaussians = train_all(parts["train"], args)
    names = [path.stem for path in parts[args.split]]

    def table(title, folders, originals):
        header(title, "PSNR Y", "SSIM Y", "LPIPS", "NIQE", "Grid", "Local grid")
        for label, results in folders.items():
            row(label, *figures(results, originals, frozenset(names[: args.perceptual])))

    for kind in args.degradations:
        folder = args.work / args.split / kind
        reduce_images(parts[args.split], folder, DEGRADATIONS[kind])
        originals = folder / "original"
        folders = {"Original": originals, "Bicubic": folder / "bicubic"}
        folders |= {label: results_of(model, folder) for label, model in models.items()}
        folders |= {name: results_of_peer(name, method, folder) for name, method in peers_of(args).items()}
        folders |= {path.name: path / kind for path in args.results}
        table(f"{kind.title()} degradation", folders, originals)
        if kind == "bicubic":
            picture({PICTURED[k]: folders[k] for k in PICTURED}, names[:4], args.work / "stages.jpg")
            if gaussians:
                table("Gaussian in PCC1", {k: results_of(m, folder) for k, m in gaussians.items()}, originals)


if __name__ == "__main__":
    main()
