"""tc.profile on models: what it counts, its verdicts, and the files that it writes."""

import json
import re
import shutil
import subprocess
import threading
import time
from html.parser import HTMLParser

import numpy as np
import pytest
import tilecast as tc
from helpers import Graph, assert_mentions, assert_same_bits, load, raises

HOSTILE = "</script><script>alert(\"x\")</script><!-- <img src=x onerror='y'> \\ \n \x1b[2J é"


def profile_of(g, *outputs, runs=1, threads=1, **options):
    """Of warm runs."""
    model = load(g.model(*outputs), threads=threads, **options)
    model.run(g.feeds)
    with tc.profile(record_shapes=True) as p:
        for _ in range(runs):
            model.run(g.feeds)
    return p


def kernel(p, name):
    [found] = [k for k in p.report()["kernels"] if k["kernel"] == name]
    return found


def work(p, name):
    return kernel(p, name)["flops"], kernel(p, name)["bytes"]


def two_layers(noise, size=64):
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input(noise(size, size)), noise(size, size)))
    return g, g.MatMul(hidden, noise(size, size))


def test_a_fused_product_has_its_nodes_shapes_flops_and_bytes(noise):
    g = Graph()
    y = g.Relu(g.Add(g.MatMul(g.input(noise(8, 32)), noise(32, 64)), noise(64)))
    p = profile_of(g, y, runs=3)
    k = kernel(p, "matmul")
    assert k["nodes"] == ["MatMul_0", "Add_1", "Relu_2"]
    assert (k["shapes"][0], k["shapes"][-1]) == ([8, 32], [8, 64])
    assert (k["calls"], k["unit"], k["compute"]) == (3, "matrix", "float32")
    assert k["flops"] == 3 * 2 * 8 * 32 * 64
    assert k["bytes"] == 3 * 4 * (8 * 32 + 32 * 64 + 64 + 8 * 64)
    report = p.report()
    assert (report["calls"], report["plan_hits"], report["plan_misses"]) == (3, 3, 0)
    assert (report["flops"], report["bytes"], p.bytes_copied) == (k["flops"], k["bytes"], 0)


def test_a_convolution_reads_each_pixel_once(noise):
    g = Graph()
    image = g.Transpose(g.input(noise(1, 10, 10, 8)), perm=[0, 3, 1, 2])
    p = profile_of(g, g.Conv(image, noise(16, 8, 5, 5)))
    outputs, weights = 16 * 6 * 6, 16 * 8 * 5 * 5
    assert work(p, "conv") == (2 * outputs * 8 * 5 * 5, 4 * (800 + weights + outputs))


def test_winograd_reports_the_work_that_it_really_does(noise):
    g = Graph()
    y = g.Conv(g.input(noise(1, 64, 32, 32)), noise(64, 64, 3, 3), pads=[1, 1, 1, 1])
    assert work(profile_of(g, y, disable=["winograd"]), "conv")[0] == 2 * 9 * 32 * 32 * 64 * 64
    p = profile_of(g, y)
    assert kernel(p, "conv")["algorithm"] == "winograd F(4,3)"
    # Each of 8x8 tiles takes 6x6 products for a pair of channels.
    assert work(p, "conv") == (2 * 36 * 8 * 8 * 64 * 64, 4 * (2 * 64 * 32 * 32 + 36 * 64 * 64))


def test_weights_that_are_packed_at_each_run_count_as_copied(noise):
    g = Graph()
    p = profile_of(g, g.Conv(g.input(noise(1, 16, 1, 1)), g.input(noise(16, 1, 1, 1)), group=16))
    assert p.bytes_copied == 4 * 16
    assert "packed" in kernel(p, "copy")["copy_cause"]


def test_broadcast_and_repeated_operands_count_once(noise):
    g = Graph()
    p = profile_of(g, g.Add(g.input(noise(16, 32)), g.input(noise(32))))
    assert work(p, "elementwise") == (512, 4 * (512 + 32 + 512))
    g = Graph()
    x = g.input(noise(100), "float64")
    p = profile_of(g, g.Mul(x, x))
    assert work(p, "elementwise") == (100, 8 * 200)
    assert kernel(p, "elementwise")["compute"] == "float64"


def test_a_planted_copy_shows_with_its_bytes_and_its_cause(noise):
    g = Graph()
    flat = g.Reshape(g.Transpose(g.input(noise(30, 50))), np.array([-1]))
    p = profile_of(g, g.Softmax(flat), runs=2)
    assert p.bytes_copied == kernel(p, "copy")["bytes_copied"] == 2 * 4 * 30 * 50
    assert "reshape" in kernel(p, "copy")["copy_cause"]
    assert_mentions(p.table(), 12000, kernel(p, "copy")["copy_cause"], "Reshape_1")


def test_views_and_concatenation_are_no_layout_copies(noise):
    g = Graph()
    x = g.input(noise(30, 50))
    assert profile_of(g, g.Relu(g.Reshape(x, np.array([50, 30])))).bytes_copied == 0
    assert profile_of(g, g.Concat(x, x, axis=0)).bytes_copied == 0


def compute_bound(g, noise):
    return g.MatMul(g.input(noise(256, 256)), noise(256, 256))


def memory_wall(g, noise):
    x = g.input(np.ones(1 << 20))
    return g.Concat(x, x, axis=0)


def synchronisation_wall(g, noise):
    x = g.input(noise(2))
    for _ in range(100):
        x = g.Neg(x)
    return x


def format_wall(g, noise):
    return g.Transpose(g.input(np.ones((1000, 1000))))


@pytest.mark.parametrize("build", [compute_bound, memory_wall, synchronisation_wall, format_wall])
def test_a_graph_built_for_a_wall_gets_that_verdict(build, noise):
    g = Graph()
    y = build(g, noise)
    # Each leads by a factor of ten, unless the process is paused at the very wrong moment.
    reports = [profile_of(g, y, runs=5, optimize=False).report() for _ in range(3)]
    walls = [report["verdict"]["wall"] for report in reports]
    assert walls.count(build.__name__.split("_")[0]) >= 2, walls


def test_kernels_and_gaps_add_up_to_the_wall_time(noise):
    g, y = two_layers(noise, 512)
    model = load(g.model(y), threads=2)

    def unexplained():
        with tc.profile() as p:
            start = time.perf_counter()
            model.run(g.feeds)
            wall_ms = 1e3 * (time.perf_counter() - start)
        report = p.report()
        return abs(1 - (report["kernel_ms"] + report["gap_ms"]) / wall_ms)

    assert any(unexplained() < 0.02 for _ in range(50))


def test_the_callers_own_time_is_not_held_against_the_model(noise):
    g, y = two_layers(noise)
    model = load(g.model(y))
    with tc.profile() as p:
        model.run(g.feeds)
        time.sleep(0.02)
    report = p.report()
    assert report["outside_ms"] >= 20
    assert (report["plan_hits"], report["plan_misses"]) == (0, 1)
    assert sum(report["wall_shares"].values()) == pytest.approx(1)


def test_shapes_keep_calls_apart_only_if_they_are_recorded(noise):
    g = Graph()
    model = load(g.model(g.Relu(g.input(noise(3), shape=["n"], name="x"))))
    for record_shapes, expected in [(False, [[]]), (True, [[[3], [3]], [[5], [5]]])]:
        with tc.profile(record_shapes=record_shapes) as p:
            for size in (3, 5, 3):
                model.run({"x": np.ones(size, np.float32)})
        assert [k["shapes"] for k in p.report()["kernels"]] == expected
        assert p.report()["bytes"] == 8 * 11


def test_it_records_every_thread_and_changes_no_result(noise, tmp_path):
    g, y = two_layers(noise, 128)
    model = load(g.model(y), threads=2)
    results = []
    callers = [threading.Thread(target=lambda: results.append(model.run(g.feeds))) for _ in "abc"]
    with tc.profile() as p:
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
    for result in results:
        assert_same_bits(result, model.run(g.feeds))
    assert p.report()["flops"] == 3 * 2 * 2 * 128**3

    p.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = {e["tid"]: e for e in events if e.get("cat") == "call"}
    kernels = [e for e in events if e.get("cat") == "kernel"]
    assert (len(calls), len(kernels)) == (3, 6)
    assert {e["tid"] for e in events} == {e["tid"] for e in events if e["name"] == "thread_name"}
    for event in kernels:
        call = calls[event["tid"]]
        assert call["ts"] <= event["ts"] <= call["ts"] + call["dur"] - event["dur"] + 1e-3


def test_a_long_profile_drops_events_but_no_figures(noise, tmp_path):
    g, y = two_layers(noise, 16)
    model = load(g.model(y), threads=1)
    with tc.profile(max_events=30) as p:
        for _ in range(5000):
            model.run(g.feeds)
    report = p.report()
    assert [k["calls"] for k in report["kernels"]] == [5000, 5000]
    assert report["dropped_events"] == 3 * 5000 - 30
    p.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == 30


class Page(HTMLParser):
    """The tags and the pieces of text of a page."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def hostile(noise):
    g, y = two_layers(noise)
    g.nodes[0].name = HOSTILE
    return profile_of(g, y)


def test_hostile_names_stay_text(hostile, tmp_path):
    assert hostile.report()["kernels"][0]["nodes"][0] == HOSTILE
    assert "\x1b" not in hostile.table()
    hostile.export_json(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text()) == hostile.report()
    hostile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert f"matmul {HOSTILE}" in [event["name"] for event in events]

    hostile.export_html(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    page = Page(text)
    assert (page.tags.count("script"), page.tags.count("img")) == (2, 0)
    [data] = [json.loads(piece) for piece in page.texts if piece.startswith('{"')]
    assert data["kernels"][0]["nodes"][0] == HOSTILE
    assert 4 * 64 * 64 in [block["bytes"] for block in data["arena"]]
    assert not re.search(r"https?:|\shref=", text)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_draws_itself_in_a_browser(hostile, tmp_path):
    hostile.export_html(tmp_path / "report.html")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", "--disable-gpu", *offline]
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", "report.html"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=True)
    page = Page(result.stdout.decode())
    assert (page.tags.count("script"), page.tags.count("img")) == (2, 0)
    assert page.tags.count("circle") == 2
    assert page.tags.count("rect") >= 3
    assert page.texts.count(f"{HOSTILE} +1") >= 1


def test_a_name_need_not_be_utf8(noise, tmp_path):
    g, y = two_layers(noise)
    damaged = g.model(y).SerializeToString().replace(b"MatMul_0", b"Mat\xff\xfel_0")
    (tmp_path / "model.onnx").write_bytes(damaged)
    model = tc.load(tmp_path / "model.onnx")
    with tc.profile() as p:
        model.run(g.feeds)
    assert r"Mat\xff\xfel_0" in p.table()
    assert p.report()["kernels"][0]["nodes"][0] == "Mat\ufffd\ufffdl_0"


def test_an_empty_profile_says_so(tmp_path):
    with tc.profile() as p:
        pass
    assert "No kernel ran" in p.table()
    assert (p.report()["verdict"], p.report()["kernels"], p.bytes_copied) == (None, [], 0)


def test_misuse_is_refused(tmp_path):
    with raises(ValueError, "with"):
        tc.profile().table()
    with raises(ValueError, "max_events", -1), tc.profile(max_events=-1):
        pass
    with tc.profile() as p, raises(ValueError, "another profile"), tc.profile():
        pass
    with raises(ValueError, "once"), p:
        pass
    with raises(ValueError, "rows", -1):
        p.table(-1)
    with raises(FileNotFoundError, "absent"):
        p.export_html(tmp_path / "absent" / "report.html")


def test_a_failed_run_leaves_the_profile_usable(noise):
    g = Graph()
    model = load(g.model(g.Gather(noise(4, 2), g.input(np.array([0, 1]), name="rows"))))
    with tc.profile() as p:
        with raises(IndexError):
            model.run({"rows": np.array([0, 9])})
        model.run(g.feeds)
    assert (p.report()["calls"], kernel(p, "gather")["calls"]) == (2, 1)
