"""Real models, end to end, against their references. `make test-models` downloads them first."""

import pytest
import tilecast as tc

from bench import zoo
from bench.reference import Reference
from bench.zoo import decoding


def answer(model, entry, inputs):
    """A decoder takes its prompt, and then a token at a time through a state."""
    if entry.prompt:
        return decoding.with_tilecast(model, inputs, entry.prompt)()
    return model.run(inputs)


@pytest.mark.parametrize("name", zoo.MODELS)
def test_the_answer_and_the_same_bits_from_a_file_on_one_thread(directory, name, tmp_path):
    entry = zoo.MODELS[name]
    reference = Reference.load(entry.reference_path(directory))
    model = tc.load(entry.onnx_path(directory), threads=2)
    outputs = answer(model, entry, reference.inputs)
    assert reference.error(outputs) <= entry.tolerance

    model.save(path := tmp_path / "model.tcm")
    model = tc.load(path, threads=1)
    path.unlink()
    for key, value in answer(model, entry, reference.inputs).items():
        assert value.tobytes() == outputs[key].tobytes(), key


@pytest.mark.parametrize("name", [name for name, entry in zoo.MODELS.items() if entry.prompt])
def test_a_decoder_takes_its_whole_text_at_once_without_a_state(directory, name):
    entry = zoo.MODELS[name]
    reference = Reference.load(entry.reference_path(directory))
    outputs = tc.load(entry.onnx_path(directory)).run(reference.inputs)
    assert reference.error(outputs) <= entry.tolerance
