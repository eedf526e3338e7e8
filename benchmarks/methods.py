"""The methods that the quality benchmarks compare. Each takes (band, row, column) values and a scale."""

import argparse
import os
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import parser, read, stored, write

import msan

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

PEER_BANDS = 3


def comparing(description, folder):
    """A parser with the options that `methods_of` reads."""
    arguments = parser(description, folder)
    add_peer_option(arguments)
    arguments.add_argument("--msan", action=argparse.BooleanOptionalAction, default=True)
    return arguments


def add_peer_option(arguments):
    arguments.add_argument(
        "--peer",
        action="append",
        default=[],
        type=named_file,
        metavar="NAME=FILE",
        help="a network for RGB from 0 to 1: an .onnx file, or a checkpoint that spandrel loads. "
        "{scale} in FILE stands for the scale",
    )


def named_file(text):
    name, path = text.split("=", 1)
    return name, path


def peers_of(args):
    return {name: partial(by_peer, path) for name, path in args.peer}


def methods_of(args):
    return peers_of(args) | ({"msan": partial(by_msan, model=msan.load_model(args.model))} if args.msan else {})


def by_msan(bands, scale, **options):
    """Through files, as users run it."""
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "in.tif"), bands)
        msan.upscale(Path(folder, "in.tif"), Path(folder, "out.tif"), scale=scale, nodata="none", **options)
        return read(Path(folder, "out.tif"))


def by_peer(path, bands, scale):
    """Three bands at a time. Data of more than 8 bits is stretched between its 0.1% and 99.9% quantiles."""
    network = peer_network(path.format(scale=scale))
    low, high = (0, 255) if bands.dtype == np.uint8 else np.quantile(bands, [0.001, 0.999], axis=(1, 2), keepdims=True)
    stretched = ((bands - low) / (high - low)).astype(np.float32)
    result = np.empty((len(bands), bands.shape[1] * scale, bands.shape[2] * scale))
    for first in reversed(range(0, len(bands), PEER_BANDS)):
        group = (max(0, min(first, len(bands) - PEER_BANDS)) + np.arange(PEER_BANDS)).clip(max=len(bands) - 1)
        enlarged = network(stretched[None, group])[0]
        if enlarged.shape[1:] != result.shape[1:]:
            raise SystemExit(f"{path} does not enlarge by {scale}.")
        result[group] = enlarged
    return stored(result * (high - low) + low, bands.dtype)


@cache
def peer_network(path):
    """A function of (image, band, row, column) arrays."""
    if path.lower().endswith(".onnx"):
        session = onnx_session(path)
        return lambda images: session.run(None, {session.get_inputs()[0].name: images})[0]
    import spandrel
    import torch

    model = spandrel.ModelLoader().load_from_file(path).eval()
    return lambda images: model(torch.from_numpy(images)).numpy()


@cache
def onnx_session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    return onnxruntime.InferenceSession(path, options)
