"""Train the bundled blur and noise estimator.

python scripts/train_estimator.py DATA/ucmerced/train DATA/scenes/train
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from msan.calibration import Calibrator
from msan.model.file import ESTIMATOR
from msan.raster import discover, open_scenes, session
from msan.sensor.estimator import Estimator, softness
from msan.training.exemplars import varied
from msan.training.imagery import Imagery
from msan.training.muon import Muon
from msan.training.patches import cut_batch, draw_chunks

SIDE = 48  # of a window
BATCH = 16
RATE = 2e-3
# Steps take turns. Blur and noise are learnt only at x4, where the imagery's own softness adds least to them.
# The other scales teach what point samples look like, and the imagery as it is (1) what they do not.
SCALES = (4, 2, 4, 2, 4, 3, 4, 2, 4, 1)
UNBLURRED_WEIGHT = 0.4  # so many exemplars have no blur that they would draw small readings to zero


def readings_of(estimator, chunks, scale, rng, bands):
    """The estimator's readings, then each window's true blur and log noise."""
    batch = cut_batch(chunks, SIDE * scale, scale, {"blur": 0}, rng, torch.device("cpu"))
    coarse, blur, noise = batch.pixels, batch.sensor.blur, batch.sensor.noise
    if scale > 1:
        pair = varied(batch.pixels, batch.valid, scale, rng, points=0.06 if scale == 4 else 0.45)
        coarse, blur, noise = pair.coarse, pair.sensor.blur, pair.sensor.noise * pair.contrast
    valid = F.avg_pool2d(batch.valid.float(), scale) == 1
    coarse, valid, blur, noise = (values[:, bands].flatten(0, 1) for values in (coarse, valid, blur, noise))
    return estimator(coarse, valid), blur, noise.clamp(min=1e-6).log()


def laplace(error, expected):
    """Weighting by the expected error keeps hard windows from being given up on."""
    return (error.abs() / expected + expected.log()) * (expected / expected.mean()).detach().sqrt()


def loss_of(readings, blur, noise, scale):
    loss = 3 * F.binary_cross_entropy_with_logits(readings.point_sampled, (blur == -1).float())
    if scale == 4:
        weights = torch.where(blur == 0, UNBLURRED_WEIGHT, 1)
        loss += (weights * laplace(readings.softness - softness(blur), readings.softness_error)).mean()
        loss += 0.3 * laplace(readings.log_noise - noise, readings.log_noise_error).mean()
    return loss


@torch.no_grad()
def kept_aside(estimator, imagery):
    rng, chunks = np.random.default_rng(0), imagery.kept_aside * 4
    readings, blur, noise = readings_of(estimator, chunks, 4, rng, [0, 1, 2])
    soft, loud = (error.abs().mean() for error in (readings.softness - softness(blur), readings.log_noise - noise))
    readings, blur, _ = readings_of(estimator, chunks, 2, rng, [0, 1, 2])
    right = ((readings.point_sampled > 0) == (blur == -1)).float().mean()
    return f"off by {soft:.4f} in softness and {loud:.3f} in log noise; {right:.1%} right about point samples at x2"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imagery", nargs="+")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--output", type=Path, default=ESTIMATOR)
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    imagery = Imagery(list(open_scenes(discover(args.imagery), {})), Calibrator({}, estimate=False), SIDE * max(SCALES))
    estimator = Estimator()
    if args.start:
        estimator.load_state_dict(load_file(args.start))
    matrices = {p: None for p in estimator.features.parameters() if p.ndim == 4}
    others = [p for p in estimator.parameters() if p not in matrices]
    optimisers = [Muon(list(matrices), RATE), torch.optim.Adam(others, RATE, (0.9, 0.99))]

    for step in range(args.steps):
        rng = np.random.default_rng([args.seed, step])
        chunks = draw_chunks(imagery, BATCH, args.seed, step, any_bands=True)
        scale, bands = SCALES[step % len(SCALES)], rng.permutation(3)[:2].tolist()
        estimator.zero_grad()
        loss_of(*readings_of(estimator, chunks, scale, rng, bands), scale).backward()
        torch.nn.utils.clip_grad_norm_(estimator.parameters(), 2)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = RATE * min((step + 1) / 50, 1, (1 - step / args.steps) / 0.7)
            optimiser.step()

        if (step + 1) % 500 == 0 or step + 1 == args.steps:
            print(f"step {step + 1}: {kept_aside(estimator, imagery)}", flush=True)
            save_file({name: tensor.contiguous() for name, tensor in estimator.state_dict().items()}, args.output)


if __name__ == "__main__":
    with session():
        main()
