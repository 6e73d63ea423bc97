"""The models of the benchmark suite, and the input shapes at which each one runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

DIRECTORY = Path("models")


class Family(Enum):
    """Models that are built the same way, and have the same inputs and output."""

    TIMM = auto()
    VIT = auto()
    BERT = auto()
    GPT2 = auto()
    ENCODER = auto()  # Any other that transformers builds from a model type.


@dataclass(frozen=True)
class Case:
    """One batch of inputs: images, or sequences of the given lengths padded to the longest."""

    name: str
    images: int = 0
    lengths: tuple[int, ...] = ()
    timed: bool = True
    size: tuple[int, int] = (224, 224)


IMAGE_CASES = (Case("batch1", images=1), Case("batch8", images=8))
TEXT_CASES = (
    Case("tokens16", lengths=(16,)),
    Case("tokens128", lengths=(128,)),
    Case("padded", lengths=(11, 37, 1, 24), timed=False),
)


@dataclass(frozen=True)
class Model:
    """A network, the Hugging Face repository that has its weights, and the output to export."""

    name: str
    family: Family
    repository: str | None  # Without one, its weights are seeded.
    output: str
    # How the network differs from its family's default, for building it without the hub.
    config: Mapping[str, int | str] = field(default_factory=dict)
    own_cases: tuple[Case, ...] = ()

    @property
    def takes_images(self) -> bool:
        return self.family in (Family.TIMM, Family.VIT)

    @property
    def cases(self) -> tuple[Case, ...]:
        return self.own_cases or (IMAGE_CASES if self.takes_images else TEXT_CASES)

    def onnx_path(self, directory: Path) -> Path:
        return directory / f"{self.name}.onnx"

    def reference_path(self, directory: Path, case: Case) -> Path:
        return directory / f"{self.name}.{case.name}.npz"

    def is_exported(self, directory: Path) -> bool:
        references = (self.reference_path(directory, case) for case in self.cases)
        return all(path.exists() for path in (self.onnx_path(directory), *references))


def _convnet(name: str, architecture: str, recipe: str) -> Model:
    repository = f"timm/{architecture}.{recipe}"
    return Model(name, Family.TIMM, repository, "logits", {"model_name": architecture})


RESNET18 = _convnet("resnet18", "resnet18", "a1_in1k")
RESNET50 = _convnet("resnet50", "resnet50", "a1_in1k")
MOBILENET = _convnet("mobilenetv2", "mobilenetv2_100", "ra_in1k")
VIT = Model("vit-base", Family.VIT, "google/vit-base-patch16-224", "logits", {"num_labels": 1000})
BERT = Model("bert-base", Family.BERT, "google-bert/bert-base-uncased", "last_hidden_state")
MINILM = Model(
    "minilm-l6",
    Family.BERT,
    "sentence-transformers/all-MiniLM-L6-v2",
    "last_hidden_state",
    {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536},
)
# The logits of every position, [batch, length, 50257], with no key-value cache. The product with
# the vocabulary is nearly half of the work.
DISTILGPT2 = Model("distilgpt2", Family.GPT2, "distilbert/distilgpt2", "logits", {"n_layer": 6})

SUITE = (RESNET18, RESNET50, MOBILENET, VIT, BERT, MINILM, DISTILGPT2)

# Somebody else's export of MiniLM's weights. It is checked as downloaded, and never timed.
HUB_MINILM = replace(MINILM, name="hub-minilm")
HUB_MINILM_FILE = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def _pictures(architecture: str, images: int, height: int, width: int, **config: int) -> Model:
    case = Case(f"{images}x{height}x{width}", images=images, size=(height, width))
    settings: dict[str, int | str] = {"model_name": architecture, **config}
    return Model(architecture, Family.TIMM, None, "logits", settings, (case,))


def _texts(model_type: str, lengths: tuple[int, ...], **config: int) -> Model:
    case = Case(f"{len(lengths)}x{max(lengths)}", lengths=lengths)
    settings: dict[str, int | str] = {"model_type": model_type, "num_hidden_layers": 4, **config}
    return Model(model_type, Family.ENCODER, None, "last_hidden_state", settings, (case,))


# Other families at odd sizes, which show whether the suite's speed carries over.
WIDE = (
    _pictures("efficientnet_b0", 1, 245, 317),
    _pictures("mobilenetv3_large_100", 3, 193, 161),
    _pictures("convnext_atto", 1, 290, 230),
    _pictures("densenet121", 1, 201, 233),
    _pictures("regnety_008", 2, 171, 299),
    _pictures("resnext26ts", 1, 211, 211),
    _pictures("resnext50_32x4d", 1, 199, 231),
    _pictures("fastvit_t8", 1, 225, 271),
    _pictures("poolformer_s12", 2, 167, 203),
    _pictures("inception_v3", 1, 267, 331),
    _pictures("swin_tiny_patch4_window7_224", 1, 200, 200, img_size=200),
    _texts("llama", (77, 53, 61), hidden_size=576, intermediate_size=1536, num_attention_heads=9),
    _texts("mpnet", (301,), hidden_size=320, intermediate_size=1280, num_attention_heads=5),
)
