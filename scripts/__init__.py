"""Tools for developers. The tests and the benchmark import some."""
