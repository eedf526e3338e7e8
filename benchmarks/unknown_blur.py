"""Real scenes, blurred and reduced x4 by a sensor that no method is told about. Gains over bicubic in dB."""

import numpy as np
from common import cropped, gain, header, read, row, signed
from degradations import soft
from methods import comparing, methods_of

BLURS = 0, 0.3, 0.5


def main():
    args = comparing(__doc__, "the scenes").parse_args()
    scenes = {path.stem: cropped(read(path), 4) for path in sorted(args.folder.glob("*.tif"))}

    header("Method", "Blur", *scenes, "Mean")
    for name, method in methods_of(args).items():
        table = []
        for blur in BLURS:
            pairs = [(soft(blur)(truth, 4), truth) for truth in scenes.values()]
            table.append([gain(method(coarse, 4), coarse, truth) for coarse, truth in pairs])
            row(name, f"{blur:g}", *signed(*table[-1], np.mean(table[-1])))
        row(name, "mean", *signed(*np.mean(table, 0), np.mean(table)))


if __name__ == "__main__":
    main()
