"""Each loss against its equation, worked out with Pillow, SciPy and a plain VGG."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import imagery, resized
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from scipy.ndimage import gaussian_filter

from msan.metrics.vgg import VGG16
from msan.model import SIZES, Card, Estimate, build, load_model, save_model
from msan.sensor import Sensor
from msan.training.discriminators import RankDiscriminator, TextureDiscriminator, relativistic
from msan.training.losses import LOSSES, Step
from msan.training.patches import Batch
from msan.training.recipe import Weights, load_recipe

Y = imagery(32, 32, dtype="float32") / 16_000


def mirrored(operation, image, margin):
    """msan mirrors an image at its edges, where Pillow cuts its kernel short."""
    result = operation(np.pad(image, ((0, 0), (margin, margin), (margin, margin)), "symmetric"))
    cut = margin * result.shape[1] // (image.shape[1] + 2 * margin)
    return result[:, cut:-cut, cut:-cut]


def down(image):
    return mirrored(lambda padded: resized(padded, 1 / 4), image, 8)


def up(image):
    return mirrored(lambda padded: resized(padded, 4), image, 2)


def f(image):
    """Stands in for a model."""
    return 0.9 * image.repeat(4, -1).repeat(4, -2)


def contrast(image):
    steps = np.concatenate([np.diff(image, axis=axis).reshape(3, -1) for axis in (1, 2)], 1)
    return np.sqrt(np.mean(steps**2, 1))[:, None, None]


def features(image, index):
    """The output of layer `index` of torchvision's VGG-16."""
    weights = load_file(hf_hub_download(VGG16, "model.safetensors", local_files_only=True))
    x = torch.tensor((image.T - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(2, 1, 0)
    for n in range(index + 1):
        if f"features.{n}.weight" in weights:
            x = F.conv2d(x, weights[f"features.{n}.weight"], weights[f"features.{n}.bias"], padding=1)
        else:
            x = F.max_pool2d(x, 2) if n in (4, 9, 16, 23) else x.relu()
    return x.numpy()


def loss(name, vgg=None, valid=None, settings=None, **extras):
    def model(coarse, sensor, contrast, with_error=False):
        fine = torch.tensor(f(coarse.numpy()))
        return Estimate(fine, torch.full_like(fine, 0.02))

    pixels = torch.tensor(Y)[None]
    valid = torch.ones_like(pixels, dtype=torch.bool) if valid is None else torch.tensor(valid)[None]
    batch = Batch(pixels, valid, Sensor.uniform(4), torch.ones(1, 3))
    step = Step(model, load_recipe("sharp", settings), batch, np.random.default_rng(0), vgg, **extras)
    return pytest.approx(LOSSES[name](step).item(), rel=2e-3)


def test_every_weight_has_a_loss():
    assert set(Weights.model_fields) == set(LOSSES)


def test_cc():
    assert loss("cc") == np.abs(down(f(Y)) - Y).mean()


def test_pcc1(vgg):
    ours, target = (features(gaussian_filter(x, 1.2, radius=2, axes=(1, 2)), 28) for x in (f(Y), up(Y)))
    assert loss("pcc1", vgg) == np.abs(ours - target).mean()


def test_pcc1_with_another_gaussian_and_layer(vgg):
    ours, target = (features(gaussian_filter(x, 0.8, radius=1, axes=(1, 2)), 12) for x in (f(Y), up(Y)))
    settings = {"gaussian": {"size": 3, "sigma": 0.8}, "vgg": {"deep": "conv3_2"}}
    assert loss("pcc1", vgg, settings=settings) == np.abs(ours - target).mean()


def test_pcc2(vgg):
    assert loss("pcc2", vgg) == np.abs(features(down(f(Y)), 7) - features(Y, 7)).mean()


def test_total_variation():
    assert loss("total_variation") == sum(np.abs(np.diff(f(Y), axis=axis)).mean() for axis in (1, 2))


def generator_loss(real, fake):
    """Eq. 15, from the discriminator's raw verdicts."""
    real_wins, fake_wins = 1 / (1 + np.exp(fake.mean() - real)), 1 / (1 + np.exp(real.mean() - fake))
    return -np.log(1 - real_wins).mean() - np.log(fake_wins).mean()


def test_the_discriminators_loss():
    real, fake = torch.tensor([2.0, 0]), torch.tensor([-1.0, 1])
    # Eq. 14: -(log s(2) + log s(0)) / 2 - (log(1 - s(-2)) + log(1 - s(0))) / 2
    assert relativistic(real, fake).item() == pytest.approx(0.126928 + 0.693147)


def test_pdc():
    references = np.random.default_rng(0).random((1, 3, 128, 128), dtype="float32")
    extras = {"references": torch.tensor(references), "discriminators": {"pdc": lambda image: 9 * image}}
    assert loss("pdc", **extras) == generator_loss(9 * references, 9 * f(Y))


@pytest.mark.parametrize(("scale", "phases"), [(2, 4), (3, 9), (4, 16)])
def test_a_strided_discriminator_favours_no_phase_of_the_pixel_shuffle(scale, phases):
    fine = torch.zeros(1, 3, 8 * scale, 8 * scale, requires_grad=True)
    batch = Batch(torch.zeros(1, 3, 8, 8), torch.ones(1, 3, 8, 8, dtype=torch.bool), Sensor.uniform(scale), None)
    extras = {"references": fine.detach(), "discriminators": {"pdc": lambda image: image[..., ::scale, ::scale]}}
    recipe, rng = load_recipe("paper"), np.random.default_rng(0)
    for _ in range(40 * phases):
        LOSSES["pdc"](Step(lambda *_: Estimate(fine), recipe, batch, rng, **extras)).backward()
    pushes = fine.grad[0, 0, 3 * scale : 4 * scale, 3 * scale : 4 * scale]
    np.testing.assert_allclose(pushes / pushes.mean(), 1, atol=0.5)


def saved_and_run(model):
    save_model(model, Path("model"))
    return load_model("model")(torch.tensor(Y)[None], Sensor.uniform(model.card.scales[0]), None).fine[0].detach()


def test_the_published_network_starts_with_no_error_at_the_edges_to_mend():
    model = build(Card(network="published", size=SIZES["tiny"], bands=3, scales=(4,)))
    np.testing.assert_allclose(saved_and_run(model), up(Y), atol=1e-5)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_no_weights_make_the_published_network_draw_a_grid_along_straight_lines(scale):
    torch.manual_seed(0)
    model = build(Card(network="published", size=SIZES["tiny"], bands=3, scales=(scale,)))
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    lines = torch.rand(1, 3, 1, 24).expand(-1, -1, 24, -1)
    for image, along in ((lines, 2), (lines.mT, 3)):
        fine = model(image, Sensor.uniform(scale), None).fine
        assert fine.narrow(along, 10 * scale, 4 * scale).std(along).max() < 1e-5


def test_a_published_model_from_release_0_1_keeps_its_free_phases_and_zeros_beyond_the_edges():
    model = load_model(Path(__file__).with_name("release_0_1") / "published.safetensors")
    features = model.generator.features(model.generator.head(torch.tensor(Y)[None] - model.mean))
    expected = F.pixel_shuffle(model.generator.tails["2"](features), 2)[0] + model.mean
    torch.testing.assert_close(saved_and_run(model), expected)


def test_exemplar_adversarial():
    discriminators = {"exemplar_adversarial": lambda image: 9 * image}
    assert loss("exemplar_adversarial", discriminators=discriminators) == generator_loss(9 * Y, 9 * f(down(Y)))


def test_exemplar_counts_only_valid_pixels():
    errors, valid = np.abs(f(down(Y)) - Y) / contrast(down(Y)), np.median(Y) < Y
    assert loss("exemplar") == errors.mean()
    assert loss("exemplar", valid=valid) == errors[valid].mean()


def test_equivariance():
    side = round(32 / 4 / np.random.default_rng(0).uniform(0.5, 0.75))
    shrunk = resized(f(Y[:, :side, :side]), 32 / (4 * side))
    assert loss("equivariance") == (np.abs(f(down(shrunk)) - shrunk) / contrast(down(shrunk))).mean()


def test_exemplar_features(vgg):
    def direction(image, index):
        active = features(image, index).clip(0)
        return active / np.linalg.norm(active, axis=0)

    distances = [((direction(f(down(Y)), n) - direction(Y, n)) ** 2).sum(0).mean() for n in (2, 14)]
    assert loss("exemplar_features", vgg, settings={"vgg": {"layers": ["conv1_2", "conv3_3"]}}) == np.mean(distances)


def test_uncertainty():
    unit = contrast(down(Y))
    expected = 0.02 / unit + 1e-3
    assert loss("uncertainty") == (np.abs(f(down(Y)) - Y) / unit / expected + np.log(expected)).mean()


def test_the_papers_discriminator_is_ranksrgans():
    network = RankDiscriminator(296)
    assert network(torch.zeros(1, 3, 296, 296)).shape == (1, 1)
    widths = [layer.out_channels for layer in network if isinstance(layer, torch.nn.Conv2d)]
    assert widths == [64, 64, 128, 128, 256, 256, 512, 512, 512, 512]
    assert sum(isinstance(layer, torch.nn.BatchNorm2d) for layer in network) == 9
    assert network[-3].in_features == 512 * 9 * 9


def test_the_papers_discriminator_judges_alike_in_bfloat16():
    torch.manual_seed(0)
    exact, halved = (RankDiscriminator(32, 16, precision) for precision in (torch.float32, torch.bfloat16))
    halved.load_state_dict(exact.state_dict())
    images = torch.rand(8, 3, 32, 32)
    assert not halved(images).equal(exact(images))
    torch.testing.assert_close(halved(images), exact(images), atol=0.03, rtol=0)


def test_our_discriminator_takes_any_size_and_ignores_units():
    network, image = TextureDiscriminator().eval(), torch.tensor(Y)[None, :, :21, :30]
    torch.testing.assert_close(network(5 * image - 1), network(image), atol=1e-4, rtol=0)
