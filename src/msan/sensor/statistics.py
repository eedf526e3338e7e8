"""Plain measurements of imagery."""

from torch import Tensor

from msan.sensor.filters import dilate, erode, high_pass, smooth

DETAIL_RADIUS = 3
FLATTEST_SHARE = 0.02
MIN_CHANGES = 6  # along a column, for its being a copy to be no accident


def contrast_of(images: Tensor, valid: Tensor | None = None) -> Tensor:
    """Root mean square difference between neighbouring valid pixels, over the last two axes."""
    weight = images.new_ones(images.shape) if valid is None else valid.to(images.dtype)
    pairs = weight[..., 1:, :] * weight[..., :-1, :], weight[..., 1:] * weight[..., :-1]
    steps = images.diff(dim=-2), images.diff(dim=-1)
    energy = sum((pair * step**2).sum((-2, -1)) for pair, step in zip(pairs, steps, strict=True))
    return (energy / (pairs[0].sum((-2, -1)) + pairs[1].sum((-2, -1))).clamp(min=1)).sqrt()


def detail_amplitude(image: Tensor) -> Tensor:
    """How far the pixels around each one typically stand from their smoothed surroundings."""
    return smooth(high_pass(image).abs(), 2 * DETAIL_RADIUS - 1, 1.2)


def noise_floor(windows: Tensor, valid: Tensor) -> float:
    """The detail on the flattest ground of (window, row, column) pixels, unless that is saturated or a gap."""
    amplitude, whole = detail_amplitude(windows[:, None]), erode(valid[:, None].float(), DETAIL_RADIUS) > 0
    varying = dilate(windows[:, None]) > erode(windows[:, None])
    amplitudes = amplitude.flatten()[::7][(whole & varying).flatten()[::7]]
    return float(amplitudes.quantile(FLATTEST_SHARE)) if len(amplitudes) else 0


def blockiness(windows: Tensor, valid: Tensor) -> float:
    """How much rougher (window, row, column) pixels are along one 8 px lattice than elsewhere. About 1 unless JPEG."""
    ratios = []
    for image, known in ((windows, valid), (windows.mT, valid.mT)):
        # Steps that their neighbours do not explain, compressed so that no single edge can tell.
        steps = image.diff()
        breaks = (steps[..., 1:-1] - (steps[..., 2:] + steps[..., :-2]) / 2).abs().sqrt()
        breaks = (breaks * (known[..., 3:] & known[..., :-3])).mean(1)
        if breaks.shape[1] < 24:
            return 1
        phases = breaks.unfold(1, 8, 8).mean(1)
        ratios.append(phases.amax(1).sum() / phases.median(1).values.sum().clamp(min=1e-12))
    return float(min(ratios)) ** 2


def repetition(windows: Tensor, valid: Tensor) -> float:
    """The share of columns and of rows that are copies of their neighbour, though they vary along their length."""
    shares = []
    for image, known in ((windows, valid), (windows.mT, valid.mT)):
        pairs = known[..., 1:] & known[..., :-1]
        changes = ((image.diff(dim=1) != 0) & known[:, 1:] & known[:, :-1]).sum(1)[:, 1:]
        varying = changes >= MIN_CHANGES
        copies = ~((image.diff() != 0) & pairs).any(1)
        shares.append((copies & varying).sum() / varying.sum().clamp(min=1))
    return float(min(shares))


def sparseness(windows: Tensor, valid: Tensor) -> float:
    """RMS over mean size of the detail, in the typical window. It is 1.25 for noise and fractals, and more at edges."""
    detail = high_pass(windows[:, None])[..., 1:-1, 1:-1]
    whole = erode(valid[:, None].float())[..., 1:-1, 1:-1]
    size = detail.abs() * whole
    return float((whole.sum((2, 3)) * size.square().sum((2, 3))).sqrt().sum() / size.sum().clamp(min=1e-30))
