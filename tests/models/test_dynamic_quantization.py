"""One value that rounds the other way changes a tenth of such a model's answer, so the zoo's
tolerance for them is wide. Short texts mostly have no such value, and must then agree closely."""

import numpy as np
import pytest
import tilecast as tc

from bench import engines, zoo


@pytest.mark.parametrize("name", ["minilm-quantized", "minilm-int8", "minilm-uint8"])
def test_most_short_texts_get_onnx_runtimes_very_answer(directory, name):
    onnxruntime = engines.module_of("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or it saturates on AVX2.
    path = zoo.MODELS[name].onnx_path(directory)
    session, model = onnxruntime.InferenceSession(path, options), tc.load(path)
    errors = []
    for ids in np.random.default_rng(0).integers(2000, 20000, (41, 1, 4)):
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        (expected,), (actual,) = session.run(None, feeds), model.run(feeds).values()
        errors.append(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    assert np.median(errors) < 1e-5
