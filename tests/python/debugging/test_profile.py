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


def get_table(shell, *flags):
    """The lines above the table, and the words of its rows but the total."""
    lines = shell(*PROFILE, "--threads=1", *flags).stdout.splitlines()
    assert lines[-1].split()[:2] == ["all", "kernels"]
    return lines[:3], [line.split() for line in lines[5:-1]]


def test_the_table_can_list_every_call(shell):
    heading, rows = get_table(shell, "--calls")
    assert "on 1 thread, in the median of 3" in heading[0]
    assert [row[1] for row in rows] == ["model_dot_0"] * 6
    assert set(rows[2][10:]) == {"l2/product", "l2/bias", "l2/tanh", "l2/gate"}


def test_the_table_joins_the_calls_of_a_kernel(shell):
    _, (row,) = get_table(shell)
    assert row[1:3] == ["model_dot_0", "6"]
    assert row[-3:] == ["and", "20", "more"]


def test_the_table_leads_with_the_heaviest_kernels(shell):
    sizes = range(1, 31)
    inputs = ", ".join(f"float[{n}] x{n}" for n in sizes)
    nodes = " ".join(f"y{n} = Exp(x{n})" for n in sizes)
    shell.save(parse(f"g ({inputs}) => ({', '.join(f'y{n}' for n in sizes)}) {{ {nodes} }}"))
    _, (*heaviest, others) = get_table(shell)
    assert (len(heaviest), others[:4]) == (20, ["10", "other", "kernels", "10"])
    units = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}
    times = [float(row[3]) * units[row[4]] for row in heaviest]
    assert times == sorted(times, reverse=True)


def test_the_tasks_bound_the_gain_from_threads(shell):
    assert {kernel["tasks"] for kernel in get_profile(shell)["kernels"]} == {1}
    assert get_profile(shell)["speed_up_bound_16"] == pytest.approx(1)
    shell.save(make_layers(count=1, width=512, rows=2048))
    assert 1 < get_profile(shell, "--threads=1")["speed_up_bound_16"] < 16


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
