import numpy as np
import pytest
import torch
from helpers import imagery, resized, rms
from scipy.ndimage import gaussian_filter

from msan.sensor import Sensor, bicubic, contrast_of, fill_gaps, smooth
from msan.sensor.filters import enlarge

SCALES = pytest.mark.parametrize("scale", [2, 3, 4])


def tensor(values):
    return torch.from_numpy(values.astype("float32"))[None]


@SCALES
@pytest.mark.parametrize("blur", [0, 0.3, 0.6])
def test_reduction_is_scipys_blur_then_pillows_bicubic(scale, blur):
    fine = imagery(96, 120) / 10_000
    expected = resized(gaussian_filter(fine, (0, blur * scale, blur * scale)), 1 / scale)
    ours = Sensor.uniform(scale, blur).reduce(tensor(fine))[0].numpy()
    np.testing.assert_allclose(ours[:, 2:-2, 2:-2], expected[:, 2:-2, 2:-2], atol=1e-4)


@SCALES
def test_enlargement_is_pillows_bicubic(scale):
    coarse = imagery(19, 35) / 10_000
    inner = (..., slice(2 * scale, -2 * scale), slice(2 * scale, -2 * scale))
    np.testing.assert_allclose(bicubic(tensor(coarse), scale)[0][inner], resized(coarse, scale)[inner], atol=1e-5)


def test_a_fully_aliased_sensor_takes_point_samples():
    fine = tensor(imagery(30, 36))
    torch.testing.assert_close(Sensor.uniform(3, -1).reduce(fine), fine[..., 1::3, 1::3])


@SCALES
def test_enlarge_is_the_adjoint_of_reduce_up_to_the_edges(scale):
    generator = torch.Generator().manual_seed(0)
    sensor = Sensor(scale, torch.tensor([[0.0, 0.4, -0.5]]), torch.zeros(1, 1))
    fine, coarse = (torch.randn(1, 3, 7 * n, 19 * n, generator=generator) for n in (scale, 1))
    left = (sensor.reduce(fine) * coarse).sum((2, 3))
    torch.testing.assert_close(left, (fine * enlarge(coarse, sensor.taps, scale)).sum((2, 3)), atol=1e-4, rtol=1e-4)


@SCALES
@pytest.mark.parametrize("blur", [0, 0.4])
def test_the_consistency_step_explains_the_input_and_nears_the_truth(scale, blur):
    truth, sensor = tensor(imagery(96, 96)), Sensor.uniform(scale, blur)
    coarse = sensor.reduce(truth)
    plain = bicubic(coarse, scale)
    consistent = sensor.make_consistent(plain, coarse)
    assert rms(sensor.reduce(consistent) - coarse) < 0.03 * rms(sensor.reduce(plain) - coarse)
    assert rms(consistent - truth) < 0.98 * rms(plain - truth)


def test_the_consistency_step_undoes_a_colour_drift_however_noisy_the_sensor():
    truth, sensor = tensor(imagery(64, 64)), Sensor.uniform(4, 0.3, noise=0.8)
    drifted = truth + torch.tensor([300.0, -200, 0])[:, None, None]
    torch.testing.assert_close(sensor.make_consistent(drifted, sensor.reduce(truth)), truth, atol=0.05, rtol=0)


def test_smooth_is_scipys_gaussian():
    image = imagery() / 10_000
    np.testing.assert_allclose(
        smooth(tensor(image), 5, 1.2)[0], gaussian_filter(image, 1.2, radius=2, axes=(1, 2)), 1e-5
    )


def test_gaps_fill_from_their_surroundings_and_valid_pixels_stay():
    image, valid = torch.full((1, 20, 20), 3.0), torch.ones(1, 20, 20, dtype=torch.bool)
    image[:, 4:15, 4:15], valid[:, 4:15, 4:15] = torch.nan, False
    torch.testing.assert_close(fill_gaps(image, valid), torch.full_like(image, 3))


def test_contrast_ignores_steps_into_gaps():
    image = torch.tensor([[0.0, 2, 99], [2, 0, 99]])
    assert contrast_of(image, image < 99) == 2
