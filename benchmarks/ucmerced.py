"""UC Merced reduced x4 by bicubic, the published protocol."""

import tempfile
from pathlib import Path

import numpy as np
from common import SCORE_HEADER, header, images_in, read, reduce_images, score_row, scores, stored, write
from methods import comparing, peers_of

import msan


def noisy_control(faithful, sharp, folder):
    """The faithful result plus white noise, with as much error added as the sharp look adds."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for path in images_in(faithful):
        plain, textured, truth = (read(next(f.glob(f"{path.stem}.*"))).astype(float) for f in (faithful, *sharp))
        added = max(0, np.mean((textured - truth) ** 2) - np.mean((plain - truth) ** 2))
        write(folder / path.name, stored(plain + rng.normal(0, added**0.5, plain.shape[1:]), np.uint8))


def main():
    arguments = comparing(__doc__, "the test images")
    arguments.add_argument("--sharp", action="store_true", help="add the sharp look, a control, LPIPS and NIQE")
    args = arguments.parse_args()
    images = images_in(args.folder)
    perceptual = {path.stem for path in images if args.sharp and path.stem.endswith(("50", "75"))}

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        reduce_images(images, work)
        msan.upscale(work / "reduced", work / "faithful", blur=0, nodata="none", model=args.model)
        for peer, method in (peers := peers_of(args)).items():
            (work / peer).mkdir()
            for path in images_in(work / "reduced"):
                write(work / peer / f"{path.stem}.tif", method(read(path), 4))
        methods = ["bicubic", *peers, "faithful"]
        if args.sharp:
            msan.upscale(work / "reduced", work / "sharp", blur=0, nodata="none", look="sharp")
            noisy_control(work / "faithful", (work / "sharp", work / "original"), work / "faithful plus noise")
            methods += ["sharp", "faithful plus noise"]
        header(*SCORE_HEADER)
        for method in methods:
            score_row(method, scores(work / method, work / "original", perceptual))


if __name__ == "__main__":
    main()
