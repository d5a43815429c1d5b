"""Runs the tests that the onnx package stores as a folder, with a model and its tensors."""

import onnx


def read_tensors(folder, kind):
    paths = sorted(folder.glob(f"{kind}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def check_stored_test(backend, folder):
    """With the tolerances of ONNX's runner."""
    model = onnx.load(folder / "model.onnx")
    constants = {tensor.name for tensor in model.graph.initializer}
    names = [port.name for port in model.graph.input if port.name not in constants]
    data = folder / "test_data_set_0"
    feeds = dict(zip(names, read_tensors(data, "input"), strict=True))
    backend.check(model, feeds, read_tensors(data, "output"), rtol=1e-3, atol=1e-7)
