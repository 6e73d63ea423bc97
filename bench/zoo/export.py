"""Downloads and exports the zoo, with inputs and the reference's answer for each model.

The reference is PyTorch in float64, and ONNX Runtime for the models that exist only as ONNX.
"""

import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from torch import Tensor

from bench import engines, zoo
from bench.export import silence_libraries, staging
from bench.reference import Arrays, Reference
from bench.zoo import decoding, fused_decoder, networks, seeded, variants
from bench.zoo.networks import PAST, PRESENT, Tensors

TEXT = "The old lighthouse keeper climbed the stairs every evening, and when he reached the top he"
# "The quick brown fox jumps over the lazy dog, and then it runs back into the forest."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɪt ɹˈʌnz bˈæk ˌɪntʊ ðə fˈɔːɹɪst."  # noqa: E501
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIPER_RATE, SPEECH_RATE = 22050, 16000

Axes = Callable[[str], dict[int, str]]


def text_axes(name: str) -> dict[int, str]:
    if "encoder." in name:
        return {0: "batch", 2: "source_length"}
    if name.startswith((PAST, PRESENT)):
        return {0: "batch", 2: "past_length" if name.startswith(PAST) else "total_length"}
    lengths = {"attention_mask": "total_length", "encoder_attention_mask": "source_length"}
    return {0: "batch", 1: lengths.get(name, "length")}


def batch_axis(_: str) -> dict[int, str]:
    return {0: "batch"}


def write_onnx(path: Path, body: Any, function: Any, example: Tensors, axes: Axes) -> None:
    names = list(function(body.float(), **example))
    torch.onnx.export(
        networks.Named(body, function, list(example)),
        tuple(example.values()),
        str(path),
        input_names=list(example),
        output_names=names,
        opset_version=18,
        dynamo=False,
        dynamic_axes={name: axes(name) for name in (*example, *names)},
    )


def in_float64(body: Any, function: Any, inputs: Tensors) -> Tensors:
    wide = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
    return dict(function(body.double(), **wide))


def arrays(tensors: Tensors) -> Arrays:
    return {name: x.contiguous().numpy() for name, x in tensors.items()}


def pretrained(kind: Any, repository: str) -> Any:
    return kind.from_pretrained(repository, dtype=torch.float32)


class Exporter:
    """Each public method writes the models whose names start with its own."""

    def __init__(self, folder: Path, directory: Path) -> None:
        self._folder, self._directory = folder, directory

    def piper(self) -> None:
        config = json.loads(Path(hf_hub_download(PIPER[0], f"{PIPER[1]}.json")).read_bytes())
        symbols = "^_" + "_".join(PHONEMES) + "_$"
        ids = np.array([[config["phoneme_id_map"][symbol][0] for symbol in symbols]])
        # The two scales of noise are 0, so that every engine gives the same sound.
        scales = np.array([0, 1, 0], np.float32)
        inputs = {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}
        self._link("piper", PIPER, inputs)

    def kokoro(self) -> None:
        tokenizer = json.loads(Path(hf_hub_download(KOKORO[0], "tokenizer.json")).read_bytes())
        ids = np.array([[0, *(tokenizer["model"]["vocab"][sound] for sound in PHONEMES[:32]), 0]])
        # Voices are files of their own, so this one is seeded.
        style = np.random.default_rng(0).normal(0, 0.03, (1, 256)).astype(np.float32)
        inputs = {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}
        self._link("kokoro", KOKORO, inputs)

    def minilm(self) -> None:
        tokenizer = pretrained(transformers.AutoTokenizer, MINILM)
        texts = [f"{TEXT} lit the lamp. " * 4, f"{TEXT} slept. " * 3]
        inputs = dict(tokenizer(texts, padding=True, return_tensors="np"))
        self._link("minilm", (MINILM, "onnx/model.onnx"), inputs)
        self._link("minilm-quantized", (MINILM, "onnx/model_quantized.onnx"), inputs)
        for variant, write in variants.WRITERS.items():
            name = f"minilm-{variant}"
            write(*(zoo.MODELS[key].onnx_path(self._folder) for key in ("minilm", name)))
            self._ask_onnxruntime(name, inputs)

    def gpt2(self) -> None:
        self._causal("gpt2", "openai-community/gpt2")

    def smollm2(self) -> None:
        self._causal("smollm2", SMOLLM2)

    def smollm2_gqa(self) -> None:
        whole, coded = zoo.MODELS["smollm2_gqa"], zoo.MODELS["smollm2_gqa-q4"]
        body = pretrained(transformers.AutoModelForCausalLM, SMOLLM2)
        fused_decoder.write(body, whole.onnx_path(self._folder))
        reference = Reference.load(zoo.MODELS["smollm2"].reference_path(self._directory))
        self._save(whole.name, reference.inputs, reference.outputs)
        variants.q4(whole.onnx_path(self._folder), coded.onnx_path(self._folder))
        self._ask_onnxruntime(coded.name, reference.inputs)

    def whisper(self) -> None:
        repository = "openai/whisper-tiny"
        processor = pretrained(transformers.WhisperProcessor, repository)
        features = processor(self._speech(), sampling_rate=SPEECH_RATE, return_tensors="pt")
        body = pretrained(transformers.WhisperForConditionalGeneration, repository)
        inputs = {"input_features": features.input_features}
        encoded = self._plain("whisper-encoder", body, networks.encode, inputs, batch_axis)
        markers = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        prompt = torch.tensor([processor.tokenizer.convert_tokens_to_ids(markers)])
        self._cross("whisper-decoder", body, encoded, {"input_ids": prompt})

    def t5(self) -> None:
        repository = "google-t5/t5-small"
        tokenizer = pretrained(transformers.AutoTokenizer, repository)
        inputs = dict(tokenizer(f"translate English to German: {TEXT} slept.", return_tensors="pt"))
        body = pretrained(transformers.T5ForConditionalGeneration, repository)
        encoded = self._plain("t5-encoder", body, networks.encode, inputs, text_axes)
        prompt = torch.tensor([[body.config.decoder_start_token_id]])
        given = {"input_ids": prompt, "encoder_attention_mask": inputs["attention_mask"]}
        self._cross("t5-decoder", body, encoded, given)

    def detr(self) -> None:
        body = pretrained(transformers.DetrForObjectDetection, "facebook/detr-resnet-50")
        mask = torch.ones(1, 480, 640, dtype=torch.int64)
        inputs = {"pixel_values": torch.randn(1, 3, 480, 640), "pixel_mask": mask}
        self._plain("detr", body, networks.outputs("logits", "pred_boxes"), inputs, batch_axis)

    def dinov2(self) -> None:
        body = pretrained(transformers.Dinov2Model, "facebook/dinov2-small")
        inputs = {"pixel_values": torch.randn(1, 3, 224, 224)}
        sizes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
        function = networks.outputs("last_hidden_state")
        self._plain("dinov2", body, function, inputs, lambda n: sizes.get(n, text_axes(n)))

    def wav2vec2(self) -> None:
        body = pretrained(transformers.Wav2Vec2ForCTC, "facebook/wav2vec2-base-960h")
        speech = torch.from_numpy(self._speech())[None]
        inputs = {"input_values": (speech - speech.mean()) / speech.std()}
        self._plain("wav2vec2", body, networks.outputs("logits"), inputs, text_axes)

    def yolo(self) -> None:
        self._seeded("yolo", seeded.Detector(), 640)

    def unet(self) -> None:
        self._seeded("unet", seeded.UNet(), 256)

    def _save(self, name: str, inputs: Arrays, outputs: Arrays, trained: bool = True) -> None:
        Reference(inputs, outputs, trained).save(zoo.MODELS[name].reference_path(self._folder))

    def _link(self, name: str, hub_file: tuple[str, str], inputs: Arrays) -> None:
        zoo.MODELS[name].onnx_path(self._folder).symlink_to(hf_hub_download(*hub_file))
        self._ask_onnxruntime(name, inputs)

    def _ask_onnxruntime(self, name: str, inputs: Arrays) -> None:
        path = zoo.MODELS[name].onnx_path(self._folder)
        outputs = engines.load_onnxruntime(path, inputs, torch.get_num_threads())()
        self._save(name, inputs, {key: y for key, y in outputs.items() if PRESENT not in key})

    def _speech(self) -> Any:
        path = zoo.MODELS["piper"].reference_path(self._directory)
        sound = Reference.load(path).outputs["output"].ravel()
        times = np.arange(0, sound.size - 1, PIPER_RATE / SPEECH_RATE)
        return np.interp(times, np.arange(sound.size), sound).astype(np.float32)

    def _plain(
        self, name: str, body: Any, function: Any, inputs: Tensors, axes: Axes, trained: bool = True
    ) -> Tensors:
        write_onnx(zoo.MODELS[name].onnx_path(self._folder), body, function, inputs, axes)
        outputs = in_float64(body, function, inputs)
        self._save(name, arrays(inputs), arrays(outputs), trained)
        return outputs

    def _seeded(self, name: str, body: Any, size: int) -> None:
        images = torch.rand(1, 3, size, size)
        torch.optim.swa_utils.update_bn([images], body)
        function: Any = lambda network, images: {"output": network(images)}  # noqa: E731
        self._plain(name, body.eval(), function, {"images": images}, batch_axis, trained=False)

    def _causal(self, name: str, repository: str) -> None:
        body = pretrained(transformers.AutoModelForCausalLM, repository)
        tokenizer = pretrained(transformers.AutoTokenizer, repository)
        prompt = tokenizer(TEXT, return_tensors="pt").input_ids[:, : zoo.MODELS[name].prompt]
        cache = networks.contents(body(prompt, use_cache=True).past_key_values, PAST, "")
        positions = torch.arange(64)[None]
        inputs = {"input_ids": prompt, "attention_mask": torch.ones_like(positions)}
        self._decoder(name, body, networks.causal_step, inputs | {"position_ids": positions}, cache)

    def _cross(self, name: str, body: Any, encoded: Tensors, inputs: Tensors) -> None:
        cross = {n.replace(PRESENT, PAST): x.float() for n, x in encoded.items() if PRESENT in n}
        cache = {n.replace("encoder", "decoder"): x for n, x in cross.items()}
        self._decoder(name, body, networks.decoder_step, inputs | cross, cache, length=28)

    def _decoder(
        self, name: str, body: Any, step: Any, inputs: Tensors, cache: Tensors, length: int = 64
    ) -> None:
        """Continues the prompt greedily. `cache` gives only the names and the heads' sizes."""

        def part(start: int, end: int, tokens: Tensor, past: Tensors) -> Tensors:
            given = decoding.step_inputs(arrays(inputs | {"input_ids": tokens}), start, end)
            return {key: torch.from_numpy(x) for key, x in given.items()} | past

        empty = {key: x[:, :, :0] for key, x in cache.items()}
        tokens, past, logits = inputs["input_ids"], empty, list[Tensor]()
        while (end := tokens.shape[1]) <= length:
            outputs = in_float64(body, step, part(end - 1 if logits else 0, end, tokens, past))
            logits.append(outputs.pop("logits"))
            past = {key.replace(PRESENT, PAST): x for key, x in outputs.items()}
            tokens = torch.cat([tokens, logits[-1][:, -1:].argmax(-1)], 1)
        text = part(0, length, tokens, empty)
        self._save(name, arrays(text), arrays({"logits": torch.cat(logits, 1)}))
        # Several tokens after several others, so that tracing can take no shortcut.
        example = part(5, 8, tokens, {key: x[:, :, :5].float() for key, x in past.items()})
        write_onnx(zoo.MODELS[name].onnx_path(self._folder), body, step, example, text_axes)


def main() -> None:
    arguments = zoo.argument_parser("export", __doc__).parse_args()
    silence_libraries()
    warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)
    warnings.filterwarnings("ignore", category=FutureWarning)
    logging.disable(logging.INFO)
    torch.set_grad_enabled(False)
    for model in zoo.matching(arguments.filter):
        if not model.onnx_path(arguments.directory).exists():
            print(f"writing {model.onnx_path(arguments.directory)}", flush=True)
            torch.manual_seed(0)
            with staging(arguments.directory) as folder:
                getattr(Exporter(folder, arguments.directory), model.name.partition("-")[0])()


if __name__ == "__main__":
    main()
