"""Whole applications on libraries that import ONNX Runtime, run on it and on Tencast."""
