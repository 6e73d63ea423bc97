"""The Python on the manual's PyTorch page runs as it is printed."""

import tilecast as tc
import torch
from pages import ROOT, run_python


def test_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 4))
    x = torch.randn(3, 8)
    names = run_python(ROOT / "docs/pytorch.md", {"model": model, "x": x, "batches": [x, 2 * x]})
    torch.testing.assert_close(names["y"], model(x))
    [saved] = tc.load("model.tcm").run({"input": x}).values()
    torch.testing.assert_close(torch.from_numpy(saved), model(x))
    assert names["comparison"].first is None
