"""Train the bundled blur and noise estimator.

python scripts/train_estimator.py DATA/ucmerced/train DATA/scenes/train
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from msan.calibration import Calibrator
from msan.model.file import ESTIMATOR
from msan.raster import discover, open_scenes, session
from msan.sensor.estimator import Estimator, softness
from msan.training.exemplars import varied
from msan.training.imagery import Imagery
from msan.training.muon import Muon
from msan.training.patches import cut_batch, draw_chunks

SCALE = 4  # the largest, where the imagery's own softness adds least to the blur that is put on it
PATCH = 192
BATCH = 16
RATE = 3e-3


def errors(estimator, chunks, rng, bands):
    """For softness and log noise: the signed error of each reading, and the error that it expects."""
    batch = cut_batch(chunks, PATCH, SCALE, {}, rng, torch.device("cpu"))
    pair = varied(batch.pixels, batch.valid, SCALE, rng)
    valid = torch.nn.functional.avg_pool2d(pair.valid.float(), SCALE) == 1
    readings = estimator(pair.coarse[:, bands].flatten(0, 1), valid[:, bands].flatten(0, 1))
    noise = (pair.sensor.noise * pair.contrast).clamp(min=1e-6).log()
    return (
        (readings.softness - softness(pair.sensor.blur)[:, bands].flatten(), readings.softness_error),
        (readings.log_noise - noise[:, bands].flatten(), readings.log_noise_error),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imagery", nargs="+")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--output", type=Path, default=ESTIMATOR)
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    imagery = Imagery(list(open_scenes(discover(args.imagery), {})), Calibrator({}, estimate=False), PATCH)
    estimator = Estimator()
    if args.start:
        estimator.load_state_dict(load_file(args.start))
    matrices = {p: None for p in estimator.features.parameters() if p.ndim == 4}
    others = [p for p in estimator.parameters() if p not in matrices]
    optimisers = [Muon(list(matrices), RATE), torch.optim.Adam(others, RATE, (0.9, 0.99))]

    for step in range(args.steps):
        rng = np.random.default_rng([args.seed, step])
        chunks = draw_chunks(imagery, BATCH, args.seed, step, any_bands=True)
        blur, noise = (
            # Weighting by the expected error keeps hard windows from being given up on.
            ((error.abs() / expected + expected.log()) * (expected / expected.mean()).detach().sqrt()).mean()
            for error, expected in errors(estimator, chunks, rng, rng.permutation(3)[:2].tolist())
        )
        estimator.zero_grad()
        (blur + 0.3 * noise).backward()
        torch.nn.utils.clip_grad_norm_(estimator.parameters(), 2)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = RATE * min((step + 1) / 50, 1, (1 - step / args.steps) / 0.7)
            optimiser.step()

        if (step + 1) % 500 == 0 or step + 1 == args.steps:
            with torch.no_grad():
                aside = errors(estimator, imagery.kept_aside * 4, np.random.default_rng(0), [0, 1, 2])
            blur, noise = (error.abs().median() for error, _ in aside)
            print(f"step {step + 1}: median error kept aside {blur:.4f} in softness, {noise:.3f} in log noise")
            save_file({name: tensor.contiguous() for name, tensor in estimator.state_dict().items()}, args.output)


if __name__ == "__main__":
    with session():
        main()
