"""The parts of `benchmarks/` that published figures rest on."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import imagery
from onnx import TensorProto, helper, save


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


@pytest.fixture
def peer(benchmark):
    methods = benchmark("methods")

    def named(file):
        args = methods.comparing("", "").parse_args(["images", "--peer", f"Peer={Path(file).resolve()}"])
        return methods.peers_of(args)["Peer"]

    return named


def test_an_onnx_file_is_a_peer_for_any_bands(peer):
    factors = helper.make_tensor("factors", TensorProto.FLOAT, [4], [1, 1, 2, 2])
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    graph = helper.make_graph([helper.make_node("Resize", ["x", "", "factors"], ["y"])], "nearest", *ends, [factors])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "x2.onnx")
    coarse = imagery(bands=5)
    np.testing.assert_array_equal(peer("x{scale}.onnx")(coarse, 2), coarse.repeat(2, 1).repeat(2, 2))
    with pytest.raises(SystemExit, match="does not enlarge by 4"):
        peer("x2.onnx")(coarse, 4)


def test_a_checkpoint_that_spandrel_loads_is_a_peer(peer):
    torch.manual_seed(0)
    network = pytest.importorskip("spandrel.architectures.Compact").Compact(num_feat=8, num_conv=2, upscale=4)
    torch.save({"params": network.state_dict()}, "x4.pth")
    coarse = imagery(dtype="uint8")
    expected = 255 * network(torch.tensor(coarse)[None] / 255)[0].clamp(0, 1).detach()
    np.testing.assert_allclose(peer("x{scale}.pth")(coarse, 4), expected, atol=0.51)


def test_the_grid_is_the_rms_of_a_repeating_pattern_whatever_lies_under_it(benchmark):
    pattern = np.random.default_rng(0).normal(0, 2, (4, 4))
    slope = np.add.outer(np.arange(128.0), np.arange(96.0))[None].repeat(3, 0)
    grid = benchmark("paper").grid
    assert grid(slope) < 0.01
    assert grid(slope + np.tile(pattern, (32, 24))) == pytest.approx(pattern.std(), rel=0.01)


def test_the_local_grid_sees_a_pattern_that_cancels_over_the_image(benchmark):
    stripes = np.tile([1.0, -1], (3, 64, 64))
    stripes[..., 64:] *= -1
    paper = benchmark("paper")
    assert paper.grid(stripes) < 0.05 and paper.local_grid(stripes) == pytest.approx(1, rel=0.01)
