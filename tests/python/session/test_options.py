"""Each option of ONNX Runtime's is heeded, is a hint, gives one warning, or is refused."""

import copy
import warnings

import onnxruntime
import pytest

import tencast
from helpers.small_models import Network, sample
from tencast import backend
from tencast._internal import statistics

NETWORK = Network()


def open_with(change=None, **keywords):
    options = tencast.SessionOptions()
    if change:
        change(options)
    return tencast.InferenceSession(NETWORK.bytes, options, **keywords)


def setting(name, value):
    return lambda options: setattr(options, name, value)


def entry(key, value):
    return lambda options: options.add_session_config_entry(key, value)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_every_attribute_exists_and_no_other(kind):
    theirs, ours = getattr(onnxruntime, kind)(), getattr(tencast, kind)()
    for name in dir(theirs):
        if not name.startswith("_") and not callable(getattr(theirs, name)):
            setattr(ours, name, getattr(theirs, name))
            with pytest.raises(AttributeError):
                setattr(ours, name[:-1], 1)


@pytest.mark.parametrize(
    ("change", "keywords", "subject"),
    [
        (None, {"providers": ["TensorrtExecutionProvider", ("DmlExecutionProvider", {})]}, "Dml"),
        (None, {"providers": ["NewProvider"], "provider_options": [{"id": 1}]}, "NewProvider"),
        (None, {"read_config_from_model": 1}, "read_config"),
        (lambda options: options.add_provider("QNNExecutionProvider", {}), {}, "QNN"),
        (lambda options: options.register_custom_ops_library("ops.so"), {}, "ops.so"),
        (lambda options: options.add_free_dimension_override_by_denotation("B", 1), {}, "'B'"),
        (setting("optimized_model_filepath", "fast.onnx"), {}, "optimized_model"),
        (setting("log_severity_level", 0), {}, "logs nothing"),
        (entry("session.set_denormal_as_zero", "1"), {}, "denormal"),
        (entry("my.operator.setting", "0"), {}, "my.operator"),
    ],
)
def test_what_is_not_done_gives_one_warning(change, keywords, subject):
    with pytest.warns(UserWarning, match=subject) as caught:
        NETWORK.check(open_with(change, **keywords))
    assert [warning.filename for warning in caught] == [__file__]


def test_hints_are_silent():
    def tune(options):
        options.inter_op_num_threads, options.log_severity_level = 4, 3
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.set_denormal_as_zero", "0")

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        cpu = [("CPUExecutionProvider", {"use_arena": "0"})]
        session = open_with(tune, providers=cpu, disabled_optimizers=["X"], enable_fallback=False)
        session.set_providers(cpu)
        tencast.RunOptions().add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        NETWORK.check(session)


def test_later_requests_warn_too():
    session = open_with()
    with pytest.warns(UserWarning, match="CUDA"):
        session.set_providers(["CUDAExecutionProvider", "CPUExecutionProvider"])
    with pytest.warns(UserWarning, match="set_seed"):
        tencast.set_seed(1)


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (None, {"providers": ["CUDAExecutionProvder"]}, "did you mean 'CUDAExecutionProvider'"),
        (None, {"providers": 1}, "must be a list"),
        (None, {"cache": "no"}, "True, False or None"),
        (entry("session.intra_op.allow_spining", "0"), {}, "did you mean"),
        (entry("session.model_external_initializers_file_folder_path", "w"), {}, "not supported"),
        (lambda options: options.add_initializer("first", sample(8, 64)), {}, "not supported"),
        (lambda options: options.add_external_initializers([], []), {}, "not supported"),
    ],
)
def test_what_is_refused(change, keywords, message):
    with pytest.raises(tencast.Error, match=message):
        open_with(change, **keywords)


def test_a_copy_of_options_has_a_flag_of_its_own():
    options = tencast.RunOptions(terminate=True)
    other = copy.deepcopy(options)
    options.terminate = False
    assert other.terminate


def test_the_backend_passes_on_every_option():
    x = sample(3, 8)
    assert statistics(backend.prepare(NETWORK.model, intra_op_num_threads=3).session).threads == 3
    assert not backend.is_compatible(NETWORK.model, precision="bf17")
    with pytest.raises(tencast.Error, match="bf17"):
        backend.run_node(NETWORK.model.graph.node[1], [x], opset_version=14, precision="bf17")
    for option in ({"terminate": True}, {"run_options": tencast.RunOptions(terminate=True)}):
        with pytest.raises(tencast.Error, match="terminate"):
            backend.run_model(NETWORK.model, x, **option)


def test_the_backend_refuses_unknown_options():
    prepared, x = backend.prepare(NETWORK.model, rtol=0.1), sample(3, 8)
    for call, arguments in [
        (backend.prepare, [NETWORK.model]),
        (backend.is_compatible, [NETWORK.model]),
        (backend.run_model, [NETWORK.model, x]),
        (backend.run_node, [NETWORK.model.graph.node[1], [x]]),
        (prepared.run, [x]),
    ]:
        with pytest.raises(TypeError, match="no option 'thread'"):
            call(*arguments, thread=1)
