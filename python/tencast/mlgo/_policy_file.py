"""Reads a policy's file, which `export` has checked. It needs no JAX."""

import json

import onnx
from onnx import numpy_helper

from tencast.mlgo._compiler import Floats


def read_properties(policy: bytes) -> dict[str, str]:
    return {each.key: each.value for each in onnx.load_model_from_string(policy).metadata_props}


def read_trained_on(policy: bytes) -> list[str]:
    return list(json.loads(read_properties(policy).get("trained_on", "[]")))


def read_weights(policy: bytes) -> Floats:
    tensors = onnx.load_model_from_string(policy).graph.initializer
    return next(numpy_helper.to_array(each) for each in tensors if each.name == "weights")
