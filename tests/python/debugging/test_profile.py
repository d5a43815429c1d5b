"""`tencast profile`: its counts, its trace and its page. No test depends on a time."""

import json
import shutil
from html.parser import HTMLParser

import pytest

from helpers.debugging import make_layers
from helpers.onnx_models import parse

PROFILE = ("profile", "model.onnx", "--runs=3")


def get_profile(shell, *flags):
    return json.loads(shell(*PROFILE, "--json", *flags).stdout)


def test_the_table_has_the_kernels_of_a_bundle(shell):
    lines = shell(*PROFILE, "--threads=1").stdout.splitlines()
    assert "on 1 thread, in the median of 3" in lines[0]
    assert lines[-1].split()[:2] == ["all", "kernels"]
    rows = [line.split() for line in lines[4:-1]]
    assert [row[1] for row in rows] == ["model_dot_0"] * 6
    assert set(rows[2][8:]) == {"l2/product", "l2/bias", "l2/tanh", "l2/gate"}


def test_operations_bytes_and_edges_are_counted(shell):
    shell.save(make_layers(rows="rows"))
    profile = get_profile(shell, "--dim", "rows=10")
    second = profile["kernels"][1]
    assert second["flops"] == 10 * 24 * (2 * 24 + 3)
    assert second["bytes"] == 4 * (24 * 24 + 24 + 2 * 10 * 24)
    assert [kernel["sources"] for kernel in profile["kernels"]] == [[], [0], [1], [2], [3], [4]]
    assert second["share_of_limit"] > 0
    assert "pass --dim rows=N" in shell(*PROFILE, status=1).stderr


def test_a_gather_counts_its_rows_and_a_loop_its_iterations(shell):
    shell.save(
        parse("""g (float[1000, 8] table, int64[3] ids) => (y) <int64 n = {4}, bool go = {1}> {
            rows = Gather(table, ids)
            y = Loop(n, go, rows) <body = b (int64 i, bool c, float[3, 8] s) => (d, t) {
                d = Identity(c)  t = Softmax(s) }> }""")
    )
    kernels = get_profile(shell)["kernels"]
    assert max(kernel["bytes"] for kernel in kernels) < 1000
    assert [kernel["calls"] for kernel in kernels if "t" in kernel["nodes"]] == [4]


def test_activations_that_live_at_once_lie_apart(shell, repository):
    shutil.copy(repository / "examples/demo/digits.onnx", shell.folder / "model.onnx")
    buffers = get_profile(shell)["activations"]
    planned = json.loads(shell("inspect", "model.onnx", "--json").stdout)["memory"]["activations"]
    assert planned - 64 < max(b["offset"] + b["size"] for b in buffers) <= planned
    for index, a in enumerate(buffers):
        for b in buffers[:index]:
            meet = a["first"] <= b["last"] and b["first"] <= a["last"]
            overlap = (
                a["offset"] < b["offset"] + b["size"] and b["offset"] < a["offset"] + a["size"]
            )
            assert not (meet and overlap)


def test_the_trace_has_every_task_in_a_lane(shell):
    shell.save(make_layers(count=2, width=256, rows=256))
    profile = get_profile(shell, "--threads=3", "--trace", "trace.json")
    events = json.loads(shell.read("trace.json"))["traceEvents"]
    lanes = {event["tid"] for event in events if event["name"] == "thread_name"}
    spans = sorted((event for event in events if event["ph"] == "X"), key=lambda e: e["ts"])
    assert len(lanes) == 3
    assert (
        sum(span["args"]["tasks"] for span in spans)
        == sum(k["tasks"] for k in profile["kernels"])
        > 2
    )
    ends = dict.fromkeys(lanes, 0)
    for span in spans:
        assert span["ts"] >= ends[span["tid"]] - 1e-6
        ends[span["tid"]] = span["ts"] + span["dur"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_in_a_page_that_needs_nothing_else(shell):
    name = "</script><b>\"'&amp; PROFILE_JSON <!-- \u2028 \u00e9"
    model = make_layers()
    model.graph.node[1].name = name
    shell.save(model)
    shell(*PROFILE, "--html", "page.html")
    page = Page(shell.read("page.html"))
    assert [tag for tag, _ in page.tags if tag in ("script", "b")] == ["script", "script"]
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    data = json.loads(next(text for text in page.texts if text.startswith('{"')))
    assert name in data["kernels"][0]["nodes"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--html", "model.onnx"), "not replaced"),
        (("--trace", "trace.json", "--html", "no/page.html"), "cannot write"),
    ],
)
def test_a_bad_path_changes_nothing(shell, flags, message):
    assert message in shell(*PROFILE, *flags, status=1).stderr
    assert sorted(path.name for path in shell.folder.iterdir()) == ["model.onnx", "tmp"]
