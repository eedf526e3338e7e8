"""The networks and the model file."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import imagery, refusal, resized, run, write
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import msan
from msan.model import BANDS, SIZES, Card, build, save_model
from msan.model.file import WEIGHTS
from msan.model.generator import Generator
from msan.model.int8 import AMPLITUDE_RADIUS
from msan.sensor import Sensor


def untrained(network="consistent", size="tiny", scales=(4,)):
    return build(Card(network=network, size=SIZES[size], bands=BANDS[network], scales=scales))


def with_card(**changes):
    save_model(untrained(), Path("model"))
    with safe_open("model", "pt") as file:
        header = file.metadata()
    save_file(load_file("model"), "changed", header | {"msan": json.dumps(json.loads(header["msan"]) | changes)})
    return "changed"


def test_the_full_generator_has_the_papers_size():
    width, modules, blocks = 64, 8, 16

    def conv(inputs, outputs, size):
        return inputs * outputs * size**2 + outputs

    chain = 2 * blocks * conv(width, width, 3) + sum(conv(n * width, width, 1) for n in range(2, blocks + 1))
    transitions = sum(conv((n + 1) * width, width, 1) for n in range(1, modules + 1))
    ends = conv(3, width, 3) + conv(width, width, 3) + conv(width, 3 * 16, 3)
    assert sum(p.numel() for p in untrained("published", "paper").parameters()) == modules * chain + transitions + ends


def test_the_first_step_does_not_throw_the_full_generator_far():
    torch.manual_seed(0)
    model, coarse = untrained("published", "paper"), torch.from_numpy(imagery(16, 16, dtype="float32"))[None] / 20_000
    optimiser, sensor, losses = torch.optim.Adam(model.parameters(), 1e-4), Sensor.uniform(4), []
    for _ in range(3):
        optimiser.zero_grad()
        (loss := (sensor.reduce(model(coarse, sensor, None).fine) - coarse).abs().mean()).backward()
        optimiser.step()
        losses.append(loss.item())
    assert max(losses) < 0.02


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_the_published_network_starts_as_bicubic(scale):
    coarse = imagery(dtype="float32") / 20_000
    result = untrained("published", scales=(scale,))(torch.tensor(coarse)[None], Sensor.uniform(scale), None).fine
    inner = (..., slice(2 * scale, -2 * scale), slice(2 * scale, -2 * scale))
    np.testing.assert_allclose(result[0][inner].detach(), resized(coarse, scale)[inner], atol=1e-5)


def test_no_pixel_outside_the_halo_matters():
    model, sensor = msan.load_model(), Sensor.uniform(2, 0.5, 0.3, 1, 0.02)
    coarse = torch.rand(1, 4, 8, 100, requires_grad=True)
    model(coarse, sensor, torch.ones(1, 4)).fine[..., 100:102].sum().backward()
    columns = coarse.grad.abs().sum((0, 1, 2)).nonzero()
    halo = model.halo - AMPLITUDE_RADIUS  # which only int8 takes
    assert halo - 4 <= (columns - 50).abs().max() <= halo


@pytest.mark.parametrize(("bands", "passes"), [(4, 1), (5, 2), (13, 4)])
def test_four_bands_take_one_pass(monkeypatch, bands, passes):
    features, calls = Generator.features, []
    monkeypatch.setattr(Generator, "features", lambda *arguments: calls.append(1) or features(*arguments))
    msan.upscale(imagery(bands=bands), scale=2)
    assert len(calls) == passes


def test_a_model_file_round_trips_and_describes_itself():
    model = untrained(scales=(2, 3))
    save_model(model, Path("model.safetensors"))
    loaded = msan.load_model("model.safetensors")
    assert isinstance(loaded, torch.nn.Module) and loaded.card == model.card
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert json.loads(run("info", "model.safetensors", "--json").stdout)["scales"] == [2, 3]
    assert "network: consistent" in run("info", "model.safetensors").stdout


def test_the_bundled_weights_are_small():
    assert sum(path.stat().st_size for path in WEIGHTS.iterdir()) < 10e6


class Trap:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_a_damaged_foreign_newer_or_unsuited_model_is_refused():
    def message(model, *options):
        return refusal("upscale", "in.tif", "-o", "out.tif", "--model", model, *options)

    write("in.tif", imagery())
    assert "newer msan" in message(with_card(format=3, unheard_of=1))
    assert "damaged" in message(with_card(size=[32, 32, 512]))
    assert "damaged" in message(with_card(size=[1, 1, 24]))
    assert "enlarges by 4, not by 2" in message("model", "--scale", 2)

    content = Path("model").read_bytes()
    Path("cut").write_bytes(content[:-10])
    assert "damaged" in message("cut")
    Path("flipped").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert "checksum" in message("flipped")
    save_file({"weight": torch.ones(1)}, "foreign")
    assert "not an msan model" in message("foreign")
    torch.save(Trap(), "pickle")
    assert "not an msan model" in message("pickle")
    assert not Path("ran").exists()
