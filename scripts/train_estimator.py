"""Train the bundled estimator of a band's sensor: python scripts/train_estimator.py IMAGERY..."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from msan.calibration import Calibrator
from msan.model import choose_device
from msan.model.file import ESTIMATOR
from msan.options import Reading
from msan.raster import discover, open_scenes, session
from msan.sensor import AVERAGING, POINT_SAMPLING, smooth
from msan.sensor.estimator import Estimator
from msan.training.augmentation import other_ground
from msan.training.exemplars import Family, random_sensors, recorded
from msan.training.imagery import Imagery
from msan.training.muon import Muon
from msan.training.patches import cut_batch, draw_chunks

SIDE = 54  # of a window
PATCHES, BANDS = 10, 4  # in one draw, which gives a window for each band
STEPS_PER_DRAW, BATCH = 4, 64
LEARNING_RATE = 2e-3

# Steps take turns among these scales. At 1 the imagery is as it is, which shows only what point samples are not.
SCALES = (4, 2, 4, 2, 3, 4, 2, 4, 2, 1)
# The imagery's own blur, in its pixels, shows through a small reduction. It varies, so those labels count for less.
OWN_BLUR = 0.5
LABEL_WEIGHTS = {4: 1, 3: 0.6, 2: 0.3}

FAMILIES = {
    "bicubic reduction": Family(0.19),
    "soft optics": Family(0.24, blur=(0.05, 0.6)),
    "very soft optics": Family(0.03, blur=(0.6, 1)),
    "optics and an averaging detector": Family(0.12, blur=(0.15, 0.55), aliasing=(0.2, AVERAGING)),
    "resampled": Family(0.03, blur=(0.1, 0.4), aliasing=(0, AVERAGING), sharpening=(-0.6, 0)),
    "sharpened": Family(0.07, blur=(0, 0.4), aliasing=(0, 0.2), sharpening=(0.2, 2)),
    "soft optics, restored": Family(0.06, blur=(0.4, 0.7), sharpening=(1, 3.5)),
    "averaged overview": Family(0.08, aliasing=(AVERAGING, AVERAGING)),
    "nearest-neighbour overview": Family(0.18, aliasing=(POINT_SAMPLING, POINT_SAMPLING)),
}
OVERSHARPENED = -0.1  # the softness at which middling detail is raised by a fifth
LABELS = "weight", "point_sampled", "softness", "sharpening", "aliasing", "log_noise"
UNSHARP_MASKED, WARPED = 0.2, 0.1  # shares of the other windows, changed in ways that the sensor model only nears
CLIPPED = 0.3


def warped(windows, rng):
    """To a slightly turned and scaled grid, by nearest neighbour."""
    angle, zoom = np.radians(rng.uniform(2, 20)) * rng.choice([-1, 1]), rng.uniform(0.85, 1.1)
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    grid = F.affine_grid(torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]]).float(), [1, *windows.shape], False)
    return F.grid_sample(windows[None], grid, "nearest", "reflection", False)[0]


def unsharp_masked(windows, rng):
    """The windows, and the sharpening that does the same to middling detail."""
    sigma, amount = rng.uniform(0.7, 2.5), rng.uniform(0.4, 1.6)
    gain = amount * (1 - np.exp(-2 * (np.pi * sigma * 0.3) ** 2))
    return windows + amount * (windows - smooth(windows[None], 15, sigma)[0]), gain / np.sin(np.pi * 0.3) ** 2


def clipped(window, rng):
    """As a stretch to 8 bits leaves it, which takes the tops off halos."""
    shares = rng.choice([0, rng.uniform(0, 0.1)]), 1 - rng.uniform(0, 0.6) ** 2
    return window.clamp(*np.quantile(window, shares).tolist())


def examples(chunks, scale, rng):
    """Windows, their validity and their labels, by name. Each band of a patch passes through a sensor of its own."""
    batch = cut_batch(chunks, SIDE * scale, max(scale, 2), rng, torch.device("cpu"))
    valid = batch.valid.flatten(0, 1)
    if scale == 1:
        return {"window": batch.pixels.flatten(0, 1), "valid": valid} | dict.fromkeys(LABELS, torch.zeros(len(valid)))

    ground = [other_ground(patch, rng) if ok.all() else patch for patch, ok in zip(*batch[:2], strict=True)]
    fine = torch.cat(ground)[:, None]
    pair = recorded(fine, valid[:, None], random_sensors(fine, scale, rng, FAMILIES), rng)
    windows, sharpening = pair.coarse, pair.sensor.sharpening.clone()
    points = pair.sensor.aliasing == POINT_SAMPLING
    for n in (~points & (sharpening == 0)).nonzero()[:, 0]:
        if rng.random() < UNSHARP_MASKED:
            windows[n], sharpening[n] = unsharp_masked(windows[n], rng)
        elif rng.random() < WARPED and valid[n].all():
            windows[n], points[n] = warped(windows[n], rng), True
    for n in np.flatnonzero(rng.random(len(windows)) < CLIPPED):
        windows[n] = clipped(windows[n], rng)
    columns = {
        "window": windows,
        "valid": F.avg_pool2d(valid[:, None].float(), scale) == 1,
        "weight": LABEL_WEIGHTS[scale] * ~points,
        "softness": replace(pair.sensor, sharpening=sharpening).softness + OWN_BLUR**2 * (1 / scale**2 - 1 / 4**2),
        "sharpening": sharpening,
        "aliasing": pair.sensor.aliasing,
        "point_sampled": points.float(),
        "log_noise": (pair.sensor.noise * pair.contrast).clamp(min=1e-6).log(),
    }
    return {name: column[:, 0] for name, column in columns.items()}


def joined(parts):
    parts = list(parts)
    return {name: torch.cat([part.pop(name) for part in parts]) for name in list(parts[0])}


def turned(images, step):
    images = images.flip([axis for axis in (1, 2) if step & axis])
    return images.mT if step & 4 else images


def laplace(error, expected):
    """Weighting by the expected error keeps hard windows from being given up on."""
    return (error.abs() / expected + expected.log()) * (expected / expected.mean()).detach().sqrt()


def loss_of(readings, labels):
    measured = (
        laplace(readings.softness - labels["softness"], readings.softness_error)
        + 1.5 * (readings.sharpening - labels["sharpening"]).abs()
        + 8 * (readings.aliasing - labels["aliasing"]) ** 2
        + 0.4 * labels["weight"] * laplace(readings.log_noise - labels["log_noise"], readings.log_noise_error)
    )
    points = F.binary_cross_entropy_with_logits(readings.point_sampled, labels["point_sampled"])
    oversharpened = (labels["softness"] < OVERSHARPENED).float()
    halos = F.binary_cross_entropy_with_logits(readings.oversharpened, oversharpened, (labels["weight"] > 0).float())
    return 3 * (points + halos) + (labels["weight"] * measured).mean()


@torch.no_grad()
def errors(estimator, labels):
    readings, points = estimator(labels["window"], labels["valid"]), labels["point_sampled"] == 1
    sizes = [f"{name} {(getattr(readings, name) - labels[name])[~points].abs().mean():.3f}" for name in LABELS[2:]]
    on_points = ((readings.point_sampled > 0) == points).float().mean()
    on_halos = ((readings.oversharpened > 0) == (labels["softness"] < OVERSHARPENED))[~points].float().mean()
    return f"off by {', '.join(sizes)}; right about {on_points:.1%} of points and {on_halos:.1%} of halos"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imagery", nargs="+")
    parser.add_argument("--steps", type=int, default=34_000)
    parser.add_argument("--output", type=Path, default=ESTIMATOR)
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    scenes = open_scenes(discover(args.imagery), Reading())
    imagery = Imagery(scenes, Calibrator(estimate=False), BANDS, SIDE * max(SCALES))
    estimator, (_, precision) = Estimator().to(memory_format=torch.channels_last), choose_device("cpu")
    if args.start:
        estimator.load_state_dict(load_file(args.start))
    matrices = {p: None for p in estimator.features.parameters() if p.ndim == 4}
    others = [p for p in estimator.parameters() if p not in matrices]
    optimisers = [Muon(list(matrices), LEARNING_RATE), torch.optim.Adam(others, LEARNING_RATE, (0.9, 0.99))]

    # Making a window takes longer than learning from it, so each serves several times.
    rng = np.random.default_rng(args.seed)
    kept_aside = {scale: examples(imagery.kept_aside * 4, scale, rng) for scale in (4, 2)}
    made = joined(
        examples(draw_chunks(imagery, PATCHES, args.seed, n, any_bands=True), SCALES[n % len(SCALES)], rng)
        for n in range(args.steps // STEPS_PER_DRAW)
    )
    for step in range(args.steps):
        chosen = torch.from_numpy(rng.integers(len(made["window"]), size=BATCH))
        batch = {name: column[chosen] for name, column in made.items()}
        estimator.zero_grad()
        loss_of(estimator(turned(batch["window"], step), turned(batch["valid"], step), precision), batch).backward()
        torch.nn.utils.clip_grad_norm_(estimator.parameters(), 2)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 50, 1, (1 - step / args.steps) / 0.7)
            optimiser.step()

        if (step + 1) % 2000 == 0 or step + 1 == args.steps:
            for scale, labels in kept_aside.items():
                print(f"step {step + 1}, x{scale}: {errors(estimator, labels)}", flush=True)
            save_file({name: tensor.contiguous() for name, tensor in estimator.state_dict().items()}, args.output)


if __name__ == "__main__":
    with session():
        main()
