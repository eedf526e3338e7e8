"""Each verb on a stand-in for Apple's GPU, which also shows that no tensor is on the wrong device for CUDA."""

import numpy as np
import pytest
from affine import Affine
from helpers import PLACE, degraded, imagery, read, upscale, write
from pretend_gpu import pretend_gpu

import msan
from msan.metrics.vgg import VGG16
from msan.model import Consistent


@pytest.mark.parametrize("guide", ["none", "fine.tif"])
def test_upscaling_gives_the_cpus_result(guide):
    write("fine.tif", fine := imagery(96, 96, 1, "float64"))
    source = write("in.tif", degraded(fine, 2).astype("float64"), transform=PLACE["transform"] @ Affine.scale(2))
    expected = read(upscale(source, guide=guide, scale=2, device="cpu"))
    with pretend_gpu() as gpu:
        result = upscale(source, guide=guide, scale=2, device="mps", uncertainty="error.tif")
    assert gpu.operations > 100
    np.testing.assert_allclose(read(result), expected, rtol=1e-5)


def test_a_lack_of_memory_splits_the_tile(monkeypatch):
    expected = msan.upscale(coarse := imagery(60, 130, 1, "float32"), scale=2, blur=0, device="cpu")
    forward = Consistent.forward

    def limited(model, image, *arguments):
        if image.shape[-1] > 108:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GB, other allocations: 1.1 MB)")
        return forward(model, image, *arguments)

    monkeypatch.setattr(Consistent, "forward", limited)
    with pretend_gpu():
        np.testing.assert_allclose(msan.upscale(coarse, scale=2, blur=0, device="mps"), expected, rtol=1e-5)


def test_lpips_takes_any_size(vgg):
    pair = {"sources": write("a.tif", imagery(43, 53)[::-1]), "reference": write("b.tif", imagery(43, 53))}
    expected = msan.evaluate(**pair, vgg=VGG16, device="cpu").mean["result"].lpips
    with pretend_gpu():
        assert msan.evaluate(**pair, vgg=VGG16, device="mps").mean["result"].lpips == pytest.approx(expected)


def test_training():
    with pretend_gpu():
        trained = msan.train(write("in.tif", imagery(96, 96)), "model", steps=1, config={"batch": 2}, device="mps")
    assert trained.steps == 1 and np.isfinite(trained.gain)
