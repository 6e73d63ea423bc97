"""The models of the benchmark suite, and the input shapes at which each one runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

DIRECTORY = Path("models")


class Family(Enum):
    """Models that are built the same way, and have the same inputs and output."""

    CONVNET = auto()
    VIT = auto()
    BERT = auto()
    GPT2 = auto()


@dataclass(frozen=True)
class Case:
    """One batch of inputs: images, or sequences of the given lengths padded to the longest."""

    name: str
    images: int = 0
    lengths: tuple[int, ...] = ()
    timed: bool = True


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
    repository: str
    output: str
    # How the network differs from its family's default, for building it without the hub.
    config: Mapping[str, int | str] = field(default_factory=dict)

    @property
    def takes_images(self) -> bool:
        return self.family in (Family.CONVNET, Family.VIT)

    @property
    def cases(self) -> tuple[Case, ...]:
        return IMAGE_CASES if self.takes_images else TEXT_CASES

    def onnx_path(self, directory: Path) -> Path:
        return directory / f"{self.name}.onnx"

    def reference_path(self, directory: Path, case: Case) -> Path:
        return directory / f"{self.name}.{case.name}.npz"

    def is_exported(self, directory: Path) -> bool:
        references = (self.reference_path(directory, case) for case in self.cases)
        return all(path.exists() for path in (self.onnx_path(directory), *references))


def _convnet(name: str, architecture: str, recipe: str) -> Model:
    repository = f"timm/{architecture}.{recipe}"
    return Model(name, Family.CONVNET, repository, "logits", {"model_name": architecture})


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
