"""Models from transformers and torchvision, made small, run and train wholly in tilecast."""

import copy

import pytest
import tilecast as tc
import torch
import torchvision
import transformers
from tilecast.torch import _backend, export
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch.utils import _pytree as pytree

SMALL = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2}


def vit(**config):
    sizes = {"intermediate_size": 64, "image_size": 32, "patch_size": 8, "num_labels": 10}
    return transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL | sizes | config))


def bert():
    return transformers.BertModel(transformers.BertConfig(**SMALL, vocab_size=99))


def gpt2():
    config = transformers.GPT2Config(**SMALL, vocab_size=99, use_cache=False)
    return transformers.GPT2LMHeadModel(config)


def resnet():
    """A stem, a bottleneck with a stride and a head, as ResNet-50 has them."""
    model = torchvision.models.ResNet(
        torchvision.models.resnet.Bottleneck, [1] * 4, width_per_group=8
    )
    model.layer3 = model.layer4 = nn.Identity()
    model.fc = nn.Linear(512, 10)
    return model


def pictures(name):
    return lambda batch, _: {name: torch.randn(batch, 3, 32, 32)}


def sentences(batch, length):
    mask = torch.arange(length) < torch.randint(1, length, (batch, 1))
    return {"input_ids": torch.randint(99, (batch, length)), "attention_mask": mask.long()}


@pytest.fixture(autouse=True)
def wholly_in_tilecast(monkeypatch):
    programs = []

    class Recorded(_backend.Program):
        def __init__(self, *args):
            super().__init__(*args)
            programs.append(self)

    monkeypatch.setattr(_backend, "Program", Recorded)
    torch.compiler.reset()
    yield
    assert programs
    assert [(program.unsupported, len(program.segments)) for program in programs] == [
        ([], 1)
    ] * len(programs)


def with_noise(model):
    """Biases start as 0 and gains as 1, which would hide faults."""
    for name, x in model.state_dict().items():
        if x.is_floating_point():
            x.add_(torch.rand_like(x) if "running_var" in name else torch.randn_like(x) * 0.05)
    return model


@pytest.mark.parametrize(
    ("build", "inputs"),
    [
        (vit, pictures("pixel_values")),
        (bert, sentences),
        (gpt2, sentences),
        (resnet, pictures("x")),
    ],
    ids=["vit", "bert", "gpt2", "resnet"],
)
@torch.no_grad()
def test_inference(build, inputs):
    model, given = with_noise(build()).eval(), inputs(3, 7)
    compiled = torch.compile(model, backend="tilecast", fullgraph=True)
    assert_close(compiled(**given), model(**given), rtol=1e-4, atol=1e-4)

    axes = {0: Dim("batch")} | ({1: Dim("length", max=512)} if inputs is sentences else {})
    exported = export(model, given, dict.fromkeys(given, axes))
    for given in (inputs(1, 12), inputs(5, 2)):
        found = [torch.from_numpy(y) for y in exported.run(given).values()]
        assert_close(found, pytree.tree_leaves(model(**given)), rtol=1e-4, atol=1e-4)
    kernels = {step["kernel"] for step in exported.plan(given)["steps"]}
    assert ("attention" in kernels) == (build is not resnet)


@pytest.mark.parametrize(
    ("layer", "mask"),
    [
        ({}, {}),
        ({"norm_first": True}, {"src_key_padding_mask": torch.ones(2, 5).triu(3).bool()}),
        ({"activation": "gelu"}, {"src_mask": torch.ones(5, 5).triu(1).bool()}),
    ],
)
@torch.no_grad()
def test_the_fast_path_of_an_encoder_layer(layer, mask):
    model = with_noise(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **layer)).eval()
    x = torch.randn(2, 5, 16)
    with tc.profile() as profile:
        found = torch.compile(model, backend="tilecast", fullgraph=True)(x, **mask)
    assert_close(found, model(x, **mask), rtol=1e-4, atol=1e-4)
    assert "attention" in profile.table()


def train(model, forward, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    history = []
    for x, labels in batches:
        optimizer.zero_grad()
        y = forward(x)
        loss = nn.functional.cross_entropy(getattr(y, "logits", y), labels)
        loss.backward()
        history.append([loss.detach(), [p.grad.clone() for p in model.parameters()]])
        optimizer.step()
    return history, model.state_dict()


@pytest.mark.parametrize("case", ["vit", "checkpointed vit", "resnet"])
def test_training(case):
    model = with_noise(resnet() if case == "resnet" else vit(num_hidden_layers=2)).train()
    if case == "checkpointed vit":
        model.activation_checkpointing_enable({"use_reentrant": False})
    twin = copy.deepcopy(model)
    steps = 1 if case == "resnet" else 5
    batches = [(torch.randn(4, 3, 32, 32), torch.randint(10, (4,))) for _ in range(steps)]
    found = train(model, torch.compile(model, backend="tilecast", fullgraph=True), batches)
    assert_close(found, train(twin, twin, batches), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_pass_the_heads_of_attention_with_no_copy(dynamic):
    projections = nn.ModuleList(nn.Linear(32, 32) for _ in range(4))

    def block(x):
        heads = [layer(x).unflatten(2, (2, 16)).transpose(1, 2) for layer in projections[:3]]
        y = nn.functional.scaled_dot_product_attention(*heads)
        return projections[3](y.transpose(1, 2).flatten(2))

    x, seed = torch.randn(3, 10, 32, requires_grad=True), torch.randn(3, 10, 32)
    sources = [x, *projections.parameters()]
    with tc.profile() as profile:
        y = torch.compile(block, backend="tilecast", fullgraph=True, dynamic=dynamic)(x)
        found = torch.autograd.grad(y, sources, seed)
    assert_close(found, torch.autograd.grad(block(x), sources, seed), rtol=1e-4, atol=1e-4)
    assert profile.bytes_copied == 0


def test_checkpointing_saves_less_and_reshapes_copy_nothing():
    layers = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def block(x):
        return layers(x.view(4, 8, 64)).view(4, 2, 4, 64).tanh().flatten(1, 2)

    def checkpointed(x):
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)

    x, seed = torch.randn(32, 64, requires_grad=True), torch.randn(4, 8, 64)
    wanted, saved = torch.autograd.grad(block(x), x, seed), {}
    for function in (block, checkpointed):
        sizes = saved[function] = []

        def keep(tensor, sizes=sizes):
            sizes.append(tensor.numel() == 32 * 256)
            return tensor

        with tc.profile() as profile, torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
            y = torch.compile(function, backend="tilecast", fullgraph=True)(x)
            assert_close(torch.autograd.grad(y, x, seed), wanted, rtol=1e-4, atol=1e-4)
        assert "reshape" not in profile.table(100).lower()
    assert any(saved[block]) and not any(saved[checkpointed])
