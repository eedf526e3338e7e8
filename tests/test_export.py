"""The ONNX file, run by ONNX Runtime."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from helpers import imagery, refusal, run, upscaled, write

import msan


def opened(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [entry.version for entry in model.opset_import if not entry.domain] == [17]
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import) == 8
    assert not any(part.metadata_props for part in (model.graph, *model.graph.node, *model.graph.value_info))
    assert str(Path(msan.__file__).parent).encode() not in Path(path).read_bytes()
    session = onnxruntime.InferenceSession(path)
    return session, {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}


def test_one_file_gives_the_commands_result_for_any_size_and_calibration():
    assert run("export", "-o", "m.onnx", "--scale", 3).stdout == "m.onnx\n"
    session, facts = opened("m.onnx")
    for shape, blurs, strength in [
        ((40, 57), (0, 0.3, 0.9), 1),
        ((65, 16), (-1, -0.3, 0.5), 0.4),
        ((1, 3), (0,) * 3, 1),
    ]:
        coarse = imagery(*shape, dtype="float32")
        saved = msan.info(write("in.tif", coarse))
        for band, blur in zip(saved["calibration"], blurs, strict=True):
            band |= {"blur": max(blur, 0), "aliasing": max(-blur, 0), "sharpening": blur / 2, "strength": strength}
        Path("c.json").write_text(json.dumps(saved))
        table = np.float32([[[band[column] for column in facts["calibration"]] for band in saved["calibration"]]])
        (result,) = session.run(None, {"image": coarse[None], "calibration": table})
        np.testing.assert_allclose(result[0], upscaled(coarse, scale=3, calibration="c.json"), atol=0.3, rtol=0)
    assert "--overwrite" in refusal("export", "-o", "m.onnx")

    # A table that stops early has zeros for the rest.
    inputs = {"image": imagery(dtype="float32")[None]}
    short, padded = (
        session.run(None, inputs | {"calibration": x})[0]
        for x in (table[..., :7], table * (np.arange(10) < 7).astype("float32"))
    )
    np.testing.assert_array_equal(short, padded)


def test_the_form_for_deepness():
    coarse = imagery(512, 512, dtype="uint8")
    Path("c.json").write_text(run("info", write("in.tif", coarse), "--json").stdout)
    msan.export(None, "m.onnx", scale=2, deepness=True, calibration="c.json")
    session, facts = opened("m.onnx")
    wanted = {"model_type": "Superresolution", "resolution": 1000, "tile_size": 512, "tiles_overlap": 0}
    assert wanted.items() <= facts.items()
    assert [(entry.shape, entry.type) for entry in session.get_inputs()] == [([1, 3, 512, 512], "tensor(float)")]
    (result,) = session.run(None, {"image": coarse[None] / np.float32(255)})
    np.testing.assert_allclose(255 * result[0], upscaled(coarse, scale=2), atol=0.51)


def test_what_export_cannot_do_is_said(monkeypatch):
    Path("c.json").write_text(run("info", write("in.tif", imagery()), "--json").stdout)
    assert "8-bit" in refusal("export", "-o", "m.onnx", "--deepness", "--calibration", "c.json")
    assert "only with --deepness" in refusal("export", "-o", "m.onnx", "--calibration", "c.json")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert 'pip install ".[onnx]"' in refusal("export", "-o", "m.onnx")
