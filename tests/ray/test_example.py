"""The batch-embedding example, with the real model, against the example that needs no Ray."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_each_line_gets_the_vector_that_it_gets_without_ray(cluster, tmp_path):
    alone = runpy.run_path(str(EXAMPLES / "rank_sentences.py"))
    lines = [f"{number}: {text}" for number in range(14) for text in alone["SENTENCES"]]
    text, output = tmp_path / "lines.txt", tmp_path / "vectors"
    text.write_text("\n".join(lines))
    command = [EXAMPLES / "embed_with_ray.py", cluster.address, text, output, "--cpus", "2"]
    subprocess.run([sys.executable, *command], check=True)
    table = pyarrow.parquet.read_table(output).to_pydict()
    assert sorted(table["text"]) == sorted(lines)
    assert_allclose(np.array(table["embedding"]), alone["embed"](table["text"]), atol=1e-5)
