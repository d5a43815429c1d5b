"""Runs ONNX's own node tests as they are. Each passes, or is listed in node_test_misses.py."""

import warnings
from functools import partial

import numpy as np
import onnx
import pytest
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests
from scripts import document_operators

import tencast
import tencast.backend
from helpers.backends import Interpreter
from helpers.node_test_evidence import Trial
from helpers.node_test_misses import DISPUTED, REFUSED
from helpers.onnx_models import make_model, run_compiled
from tencast._internal import list_operators

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}

REFUSALS = {name: miss.message for miss in REFUSED for name in miss.tests.split()}
DISPUTES = {name: miss.show for miss in DISPUTED for name in miss.tests.split()}
PASSING = sorted(CASES.keys() - {*REFUSALS, *DISPUTES})


def unpack(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def assert_outputs(case, run):
    """Compares as ONNX's runner does. `run` takes a list of inputs."""
    for inputs, expected in case.data_sets:
        actual = run(unpack(inputs))
        for wanted, got in zip(unpack(expected), actual, strict=True):
            # The runner checks no sequence's length, and cannot compare a scalar in a sequence.
            assert isinstance(got, list) == isinstance(wanted, list)
            lists = (wanted, got) if isinstance(got, list) else ([wanted], [got])
            BackendTest.assert_similar_outputs(*lists, case.rtol, case.atol)


def prepare(backend, model):
    """Compiled code is reached through `tencast.backend`, as ONNX's runner reaches it."""
    if isinstance(backend, Interpreter):
        names = [port.name for port in model.graph.input]
        return lambda xs: backend.run(model, dict(zip(names, xs, strict=True)))
    device = backend.options.get("device", "cpu").upper()
    return tencast.backend.prepare(model, device, threads=1).run


def run_case(backend, name):
    assert_outputs(CASES[name], prepare(backend, CASES[name].model))


@pytest.mark.parametrize("name", PASSING)
def test_node(backend, name):
    run_case(backend, name)


@pytest.mark.parametrize("name", REFUSALS)
def test_refused(compiled_backend, name):
    with pytest.raises(tencast.Error, match=REFUSALS[name]):
        run_case(compiled_backend, name)


@pytest.mark.parametrize("name", DISPUTES)
def test_disputed(compiled_backend, name):
    with pytest.raises(AssertionError):
        for _ in range(5):  # Ten random bits may match once by chance.
            run_case(compiled_backend, name)


@pytest.mark.parametrize("name", DISPUTES)
def test_the_disputed_test_is_at_fault(compiled_backend, name):
    case = CASES[name]
    ((inputs, expected),) = (map(unpack, data_set) for data_set in case.data_sets)
    feeds = {
        port.name: np.asarray(x) for port, x in zip(case.model.graph.input, inputs, strict=True)
    }
    run = partial(prepare(compiled_backend, case.model), inputs)
    DISPUTES[name](Trial(case.model, feeds, expected, case.rtol, case.atol, run))


def test_the_share_that_passes():
    assert len(PASSING) / len(CASES) >= 0.965


def test_the_page_of_operators_has_the_counts():
    page = " ".join(document_operators.PAGE.read_text().split())
    assert f"Of the {len(CASES):,} node tests" in page and f"{len(PASSING):,} pass" in page
    assert f"refuses {len(REFUSALS)} of" in page and f"remaining {len(DISPUTES)} " in page


def test_the_page_of_operators_is_current():
    page = document_operators.PAGE.read_text()
    assert page == document_operators.update(page), "run `make docs`"


def test_the_listed_operators_are_the_supported_ones():
    def is_supported(name):
        with pytest.raises(tencast.Error) as refusal:
            run_compiled(make_model(f"y = {name}<unheard_of=1>()", {}), {})
        return "this operator is not supported" not in str(refusal.value)

    listed = [name for family in list_operators().values() for name in family]
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    assert sorted(listed) == sorted(filter(is_supported, names.union(listed)))
