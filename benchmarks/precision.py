"""What the quicker forms of the network cost, beside float32. On a CPU with VNNI, `auto` is int8 from x3 up."""

from itertools import product

import numpy as np
from common import bicubic, cropped, gain, header, parser, read, row
from degradations import soft
from methods import by_msan

BLUR = 0.3


def compared(truth, scale, precision):
    coarse = soft(BLUR)(truth, scale)
    quick, exact = (by_msan(coarse.astype("float32"), scale, precision=name) for name in (precision, "float32"))
    change = np.std(quick - exact) / np.std(exact - bicubic(coarse, scale))
    return change, gain(quick, coarse, truth) - gain(exact, coarse, truth)


def main():
    scenes = sorted(parser(__doc__, "the scenes").parse_args().folder.glob("*.tif"))
    header("Precision", "Scale", "Share of the added detail that changes", "Mean change of the gain", "Worst")
    for precision, scale in product(("bfloat16", "auto"), (3, 4)):
        changes, gains = np.transpose([compared(cropped(read(path), scale), scale, precision) for path in scenes])
        row(precision, f"x{scale}", f"{changes.mean():.1%}", gains.mean(), gains.min(), digits=3)


if __name__ == "__main__":
    main()
