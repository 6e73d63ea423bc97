"""Kokoro, before and after the one step at which no two engines agree.

Its vocoder takes the phase of every bin of a spectrum, and that of an empty bin is rounding noise:
ONNX Runtime with and without its optimiser gives waveforms that differ by more than half.
"""

import numpy as np
import onnx
import tilecast as tc

from bench import engines, zoo
from bench.reference import Reference

SPECTRUM, PHASE = (f"/decoder/decoder/generator/{node}_output_0" for node in ("STFT", "Where_1"))


def test_onnx_runtime_gives_the_same_sound_from_the_same_phases(directory, tmp_path):
    entry = zoo.MODELS["kokoro"]
    inputs = Reference.load(entry.reference_path(directory)).inputs
    ours = tc.load(entry.onnx_path(directory), outputs=["waveform", SPECTRUM, PHASE]).run(inputs)
    bins = ours[SPECTRUM].view(np.complex64)[..., 0].swapaxes(1, 2)
    np.testing.assert_allclose(abs(bins) * np.exp(1j * ours[PHASE]), bins, atol=1e-5)

    model = onnx.load(entry.onnx_path(directory))
    graph = model.graph
    graph.node.remove(next(node for node in graph.node if PHASE in node.output))
    graph.input.append(onnx.helper.make_tensor_value_info(PHASE, onnx.TensorProto.FLOAT, None))
    graph.output.append(onnx.helper.make_empty_tensor_value_info(SPECTRUM))
    onnx.save(model, path := tmp_path / "kokoro.onnx")
    theirs = engines.load_onnxruntime(path, inputs | {PHASE: ours[PHASE]}, 2)()
    path.unlink()
    # The source is a sine of angles up to 1e4, where float32's step is 1e-3.
    assert Reference(inputs, theirs, pretrained=True).error(ours) < 5e-3
