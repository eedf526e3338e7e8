import numpy as np
import pytest
import torch
from helpers import imagery, resized, rms
from scipy.ndimage import convolve1d, gaussian_filter, maximum_filter
from skimage.transform import downscale_local_mean

from msan.sensor import AVERAGING, POINT_SAMPLING, Sensor, bicubic, bicubic_reduction, contrast_of, fill_gaps, smooth
from msan.sensor.filters import dilate, enlarge

SCALES = pytest.mark.parametrize("scale", [2, 3, 4])


def tensor(values):
    return torch.from_numpy(values.astype("float32"))[None]


@SCALES
@pytest.mark.parametrize("blur", [0, 0.3, 0.6])
def test_reduction_is_scipys_blur_then_pillows_bicubic(scale, blur):
    fine = imagery(96, 120) / 10_000
    expected = resized(gaussian_filter(fine, (0, blur * scale, blur * scale)), 1 / scale)
    ours = Sensor.uniform(scale, blur).reduce(tensor(fine))[0].numpy()
    # Sampled as narrowly as 0.6 px, SciPy's Gaussian has 2% too little variance.
    np.testing.assert_allclose(ours[:, 2:-2, 2:-2], expected[:, 2:-2, 2:-2], atol=2e-3 if blur * scale == 0.6 else 1e-4)


@SCALES
def test_enlargement_is_pillows_bicubic(scale):
    coarse = imagery(19, 35) / 10_000
    inner = (..., slice(2 * scale, -2 * scale), slice(2 * scale, -2 * scale))
    np.testing.assert_allclose(bicubic(tensor(coarse), scale)[0][inner], resized(coarse, scale)[inner], atol=1e-5)


def test_a_detector_averages_its_pixel_or_takes_a_point():
    values = imagery(30, 36)
    averaged, points = (Sensor.uniform(3, aliasing=x).reduce(tensor(values))[0] for x in (AVERAGING, POINT_SAMPLING))
    np.testing.assert_allclose(averaged, downscale_local_mean(values, (1, 3, 3)), rtol=1e-5)
    np.testing.assert_allclose(points, values[..., 1::3, 1::3], rtol=1e-5)


@SCALES
def test_a_processor_filters_what_the_detector_recorded(scale):
    fine = tensor(imagery(96, 120))
    recorded = Sensor.uniform(scale, 0.3, 0.4).reduce(fine).numpy()
    expected = convolve1d(convolve1d(recorded, [-0.3, 1.6, -0.3], 2), [-0.3, 1.6, -0.3], 3)
    np.testing.assert_allclose(Sensor.uniform(scale, 0.3, 0.4, sharpening=1.2).reduce(fine), expected, rtol=1e-5)


@SCALES
@pytest.mark.parametrize("blur", [0.1, 0.2, 0.5])
def test_a_blur_has_its_variance_however_narrow(scale, blur):
    assert float(Sensor.uniform(scale, blur).softness) == pytest.approx(blur**2, rel=0.12)


@SCALES
@pytest.mark.parametrize("optics", [(0.4, 0, 0), (0.4, AVERAGING, -0.3), (0.55, 0, 2), (0, 0, 1)])
def test_equalising_gives_nearly_the_bicubic_reduction(scale, optics):
    truth, sensor = imagery(96, 120), Sensor.uniform(scale, *optics)
    coarse, plain = sensor.reduce(tensor(truth)), tensor(resized(truth, 1 / scale))
    assert rms(sensor.equalise(coarse) - plain) < 0.35 * rms(coarse - plain)


@pytest.mark.parametrize("radius", [1, 2, 4, 5])
def test_dilation_is_scipys(radius):
    values = imagery(9, 30)
    np.testing.assert_array_equal(
        dilate(tensor(values), radius)[0], maximum_filter(values, 2 * radius + 1, axes=(1, 2))
    )


@SCALES
def test_enlarge_is_the_adjoint_of_reduce_up_to_the_edges(scale):
    generator = torch.Generator().manual_seed(0)
    sensor = Sensor(scale, *torch.tensor([[[0.0, 0.4, 0]], [[0, 0.2, 0.7]], [[0, 1, 0]], [[0, 0, 0]]]))
    fine, coarse = (torch.randn(1, 3, 7 * n, 19 * n, generator=generator) for n in (scale, 1))
    left = (sensor.reduce(fine) * coarse).sum((2, 3))
    torch.testing.assert_close(left, (fine * enlarge(coarse, sensor.taps, scale)).sum((2, 3)), atol=1e-4, rtol=1e-4)


@SCALES
def test_the_consistency_step_explains_the_input_whatever_the_detail(scale):
    truth = tensor(imagery(96, 96))
    coarse, detail = bicubic_reduction(truth, scale), 0.3 * truth.mT
    consistent = detail + bicubic(Sensor.uniform(scale).consistent_base(detail, coarse), scale)
    plain = bicubic_reduction(bicubic(coarse, scale), scale)
    assert rms(bicubic_reduction(consistent, scale) - coarse) < 0.03 * rms(plain - coarse)


def test_the_consistency_step_undoes_a_colour_drift_however_noisy_the_sensor():
    coarse, sensor = tensor(imagery(16, 16)), Sensor.uniform(4, 0.3, noise=0.8)
    drift = torch.tensor([300.0, -200, 0])[None, :, None, None].expand(1, 3, 64, 64)
    steady, drifted = (detail + bicubic(sensor.consistent_base(detail, coarse), 4) for detail in (0 * drift, drift))
    torch.testing.assert_close(drifted, steady, atol=0.05, rtol=0)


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
