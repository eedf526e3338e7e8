"""The paper's experiments on any folder of images. Without a budget, they run at the paper's full setting.

Everything is kept in the work folder, so the same command goes on after an interruption.
"""

import argparse
import random
import tomllib
from pathlib import Path

import numpy as np
import spandrel
import torch
from common import SCORE_HEADER, blurred, header, images_in, read, reduce_images, score_row, scores, stored
from PIL import Image, ImageDraw

import msan

STAGES = ("content", "perceptual", "adversarial")
OTHER_GAUSSIANS = [(3, 0.8), (7, 1.6)]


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
    parser.add_argument("--size", default="paper", help="of every generator")
    parser.add_argument("--config", type=Path, help="TOML to lay over the paper's recipe")
    parser.add_argument("--perceptual", type=int, help="how many test images get LPIPS and NIQE; by default all")
    parser.add_argument("--split", choices=["test", "validation"], default="test", help="the images to score")
    parser.add_argument("--checkpoint", type=Path, action="append", default=[], help="another method, for spandrel")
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

    def published(name, stages, changes=None, **options):
        own = {stage: base.get("stages", {}).get(stage, {}) | {"skip": stage not in stages} for stage in STAGES}
        if "content" not in stages and "model" not in options:
            own = {stage: it | {"losses": it.get("losses", {}) | {"cc": 0}} for stage, it in own.items()}
        config = base | {"stages": own} | (changes or {})
        steps = args.steps * len(stages)
        return trained(name, recipe="paper", references=args.references, steps=steps, config=config, **options)

    whole = published("msan", STAGES)
    first, second = (whole.with_name(f"{whole.name}.run") / f"{stage}.safetensors" for stage in STAGES[:2])
    models = {"MSAN w/o PCC & PDC": first, "MSAN w/o PDC": second, "MSAN w/o CC": published("no_cc", STAGES[1:])}
    models["MSAN"] = whole
    gaussians = {"5 x 5, sigma 1.2": second}
    for size, sigma in OTHER_GAUSSIANS:
        changes = {"gaussian": {"size": size, "sigma": sigma}}
        gaussians[f"{size} x {size}, sigma {sigma}"] = published(f"gaussian{size}", STAGES[1:2], changes, model=first)
    for recipe in ("faithful", "sharp"):
        steps = args.our_steps or 3 * args.steps
        models[f"`{recipe}`"] = trained(recipe, recipe=recipe, from_scratch=True, blur=0, steps=steps)
    return models, dict(sorted(gaussians.items()))


def results_of(model, folder):
    results = folder / f"{model.parent.name}.{model.stem}"
    msan.upscale(folder / "reduced", results, model=model, blur=0, nodata="none")
    return results


@torch.inference_mode()
def results_of_checkpoint(path, folder):
    model, results = spandrel.ModelLoader().load_from_file(path).eval(), folder / path.name
    results.mkdir(exist_ok=True)
    for source in images_in(folder / "reduced"):
        image = torch.from_numpy(np.array(Image.open(source))).permute(2, 0, 1)[None] / 255
        Image.fromarray(stored(255 * model(image)[0].permute(1, 2, 0).numpy(), np.uint8)).save(results / source.name)
    return results


def picture(folders, names, path, side=128, zoom=2):
    """A column for each method, a row for each image."""
    sheet = Image.new("RGB", (len(folders) * side * zoom, len(names) * side * zoom))
    for column, (label, folder) in enumerate(folders.items()):
        for line, name in enumerate(names):
            crop = Image.fromarray(read(next(folder.glob(f"{name}.*")))[:, :side, :side].transpose(1, 2, 0))
            sheet.paste(crop.resize((side * zoom,) * 2, Image.NEAREST), (column * side * zoom, line * side * zoom))
        corner = (column * side * zoom + 6, 4)
        ImageDraw.Draw(sheet).text(corner, label.strip("`"), font_size=18, stroke_width=2, stroke_fill="black")
    sheet.save(path)


def main():
    args = arguments()
    parts = split(images_in(args.folder))
    models, gaussians = train_all(parts["train"], args)
    names = [path.stem for path in parts[args.split]]
    known = {}

    def table(title, folders, originals):
        header(title, *SCORE_HEADER[1:])
        for label, results in folders.items():
            if results not in known:
                known[results] = scores(results, originals, set(names[: args.perceptual]))
            score_row(label, known[results])

    for kind, degrade in DEGRADATIONS.items():
        folder = args.work / args.split / kind
        reduce_images(parts[args.split], folder, degrade)
        folders = {"Bicubic": folder / "bicubic"} | {label: results_of(m, folder) for label, m in models.items()}
        folders |= {path.stem: results_of_checkpoint(path, folder) for path in args.checkpoint}
        folders |= {path.name: path / kind for path in args.results}
        table(f"{kind.title()} degradation", folders, folder / "original")
        if not degrade:
            picture(folders | {"Original": folder / "original"}, names[:3], args.work / "stages.png")
            table("Gaussian in PCC1", {k: results_of(m, folder) for k, m in gaussians.items()}, folder / "original")


if __name__ == "__main__":
    main()
