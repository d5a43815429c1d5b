"""With an input on the GPU, a sequence's tensors stay there, and strings and maps come back."""

import tencast
from helpers.cuda_arrays import Produced
from helpers.onnx_models import random, run_onnxruntime, serialize
from helpers.port_forms import CLASSIFIER, CLASSIFIER_FEEDS, assert_same_values, parse_with_ml


def test_cuda_classifier(device):
    model = parse_with_ml(CLASSIFIER)
    session = tencast.InferenceSession(serialize(model), device="cuda")
    feeds = CLASSIFIER_FEEDS | {"x": Produced(device, CLASSIFIER_FEEDS["x"])}
    assert_same_values(session.run(None, feeds), run_onnxruntime(model, CLASSIFIER_FEEDS))


def test_cuda_sequence_is_fed_back(device):
    model = parse_with_ml("""g (seq(float[?,?]) xs, float[a,b] x) => (seq(float[?,?]) ys) {
      ys = SequenceInsert(xs, x) }""")
    session = tencast.InferenceSession(serialize(model), device="cuda")
    arrays = [random(2, 3), random(4, 1), random(1, 5), random(3, 3)]
    ys = arrays[:2]
    for x in arrays[2:]:
        (ys,) = session.run(None, {"xs": ys, "x": Produced(device, x)})
    assert {type(y) for y in ys} == {tencast.DeviceArray}
    assert_same_values([y.numpy() for y in ys], arrays)
