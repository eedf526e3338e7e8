"""Train from random weights on UC Merced reduced x4, never seeing a high-resolution image."""

import argparse
import tempfile
from pathlib import Path

from common import images_in, reduce_images, scores

import msan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--config", help="settings to lay over the faithful recipe")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        train, test, model = Path(name, "train"), Path(name, "test"), Path(name, "model.safetensors")
        reduce_images(images_in(args.train), train)
        reduce_images(images_in(args.test), test)
        options = {"minutes": args.minutes, "config": args.config, "from_scratch": True}
        print(msan.train(train / "reduced", model, blur=0, **options))
        msan.upscale(test / "reduced", test / "msan", model=model, blur=0, nodata="none")
        plain, ours = (scores(test / method, test / "original").psnr_y for method in ("bicubic", "msan"))
        print(f"PSNR Y {ours:.2f} dB, bicubic {plain:.2f} dB: {ours - plain:+.2f} dB")


if __name__ == "__main__":
    main()
