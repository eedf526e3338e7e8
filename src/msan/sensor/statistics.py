"""Plain measurements of imagery."""

from torch import Tensor


def contrast_of(images: Tensor, valid: Tensor | None = None) -> Tensor:
    """Root mean square difference between neighbouring valid pixels, over the last two axes."""
    weight = images.new_ones(images.shape) if valid is None else valid.to(images.dtype)
    pairs = weight[..., 1:, :] * weight[..., :-1, :], weight[..., 1:] * weight[..., :-1]
    steps = images.diff(dim=-2), images.diff(dim=-1)
    energy = sum((pair * step**2).sum((-2, -1)) for pair, step in zip(pairs, steps, strict=True))
    return (energy / (pairs[0].sum((-2, -1)) + pairs[1].sum((-2, -1))).clamp(min=1)).sqrt()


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
