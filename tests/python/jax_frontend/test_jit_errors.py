"""An error names the user's own line, and its traceback holds only the user's frames."""

import re
import runpy
import traceback
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tencast

X = np.ones(2, np.float32)

LIBRARY = """
import jax

def call(x):
    return jax.ffi.ffi_call("mystery", jax.typeof(x), vmap_method="expand_dims")(x)

cached = jax.jit(call)

def deep(x, depth=120):
    return deep(x, depth - 1) if depth else call(x)

@jax.jit
def looped(x):
    return jax.lax.fori_loop(0, 3, lambda i, x: jax.lax.cond(i > 0, cached, abs, x), x)

@jax.jit
def apply(f, x):
    return f(x)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """An installed package that uses what Tencast lacks."""
    path = tmp_path_factory.mktemp("site-packages") / "library.py"
    path.write_text(LIBRARY)
    return types.SimpleNamespace(**runpy.run_path(str(path)))


def find_lines(error):
    """Those that the error cites, which must all be in this file."""
    places = re.findall(r" at (\S+):(\d+): ", str(error.value))
    assert {file for file, _ in places} == {__file__}
    return [int(line) for _, line in places]


def get_line(function):
    return function.__code__.co_firstlineno


@pytest.mark.parametrize("name", ["cached", "deep", "looped"])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.vmap, eqx.filter_jit, jax.checkpoint])
def test_a_line_is_found_through_a_library(library, name, wrap):
    wrapped = wrap(getattr(library, name))
    jax.eval_shape(wrapped, X)  # JAX keeps the traces of this line.

    def f(x):
        y = wrapped(x)
        return wrapped(y + 1)

    with pytest.raises(tencast.Error) as error:
        tencast.jit(f)(X)
    assert find_lines(error) == [get_line(f) + 1, get_line(f) + 2]


def test_the_innermost_of_the_user_s_lines_is_named(library):
    def inner(x):
        return library.cached(x)

    with pytest.raises(tencast.Error) as error:
        tencast.jit(lambda x: library.apply(jax.tree_util.Partial(inner), x))(X)
    assert find_lines(error) == [get_line(inner) + 1]


def test_a_library_s_own_function_is_refused_where_it_is_used(library, tmp_path):
    def use(action):
        action(jax.tree_util.Partial(library.looped), X)

    def export(*arguments):
        tencast.export(*arguments, name="f", output_dir=tmp_path)

    for action, user in (lambda f, x: tencast.jit(f)(x), None), (export, export):
        with pytest.raises(tencast.Error) as error:
            use(action)
        assert find_lines(error) == [get_line(user) + 1 if user else get_line(action)]


def test_jax_s_settings_do_not_hide_the_line(library):
    def f(x):
        return library.call(x)

    name = "jax_include_full_tracebacks_in_locations"
    jax.config.update(name, False)
    try:
        with pytest.raises(tencast.Error) as error:
            tencast.jit(f)(X)
    finally:
        jax.config.update(name, True)
    assert find_lines(error) == [get_line(f) + 1]


@pytest.mark.parametrize("method", ["__call__", "trace", "lower", "eval_shape"])
def test_the_traceback_of_a_tracing_error_is_as_under_jax(method):
    def f(x):
        return jnp.ones(3) + x

    def get_frames(jit):
        with pytest.raises(TypeError) as error:
            getattr(jit(f), method)(X)
        return [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.tb)]

    assert get_frames(tencast.jit) == get_frames(jax.jit)
