"""The class in NAME.hpp."""

import re

import numpy as np
import pytest

from helpers.embedding_bags import combine_bags, make_bag_model, write_bag
from helpers.onnx_models import parse
from helpers.small_models import HOSTILE_NAMES, TABLE, Network, build, lookup, node, save, value


@pytest.fixture
def run_main(cli, run_c):
    """Compiles a model, and runs statements that may use `net`, `show` and `REQUIRE`."""

    def run(model, flags, body):
        save(model, cli.folder / "net.onnx")
        cli("compile", "net.onnx", "-o", "out", *flags.split())
        program = f"""
            #include "net.hpp"
            #include <iostream>
            #define REQUIRE(condition) if (!(condition)) return __LINE__
            template <typename T> void show(T value) {{ std::cout << value << '\\n'; }}
            int main() {{ net_model net; {body} }}
        """
        strict = ("-Wshadow", "-Wconversion", "-fno-exceptions")
        return run_c(program, "out/net.o", *strict, language="c++11").splitlines()

    return run


def test_the_manuals_program(cli, run_c, repository):
    manual = (repository / "docs" / "headers.md").read_text()
    save(Network().model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", "out")
    program = re.search(r"```cpp\n(.*?)```", manual, re.DOTALL)[1]
    printed = run_c(program, "out/net.o", language="c++20")
    assert float(printed) == Network()(2 * np.eye(1, 8, 3))[0, 4]


def test_a_free_dimension_and_the_callers_arrays(run_main):
    network = Network("rows")
    body = """
        REQUIRE(net.load_weights("out/net.weights.bin") && net.arg_x_count() == 9 * 8);
        net_model moved = std::move(net);
        moved.set_dim_rows(2);
        moved.arg_x(1, 2) = 3;
        REQUIRE(moved.run() && moved.result_y_count() == 10 && moved.result_y_shape()[0] == 2);
        show(static_cast<const net_model &>(moved).result_y(1, 4));
        const float x[16] = {5};
        float y[10];
        moved.set_arg_x_data(x);
        moved.set_result_y_data(y);
        REQUIRE(moved.run());
        show(y[1]);
    """
    expected = [network(3 * np.eye(1, 8, 2))[0, 4], network(5 * np.eye(1, 8))[0, 1]]
    assert list(map(float, run_main(network.model, "--dim rows=1..9", body))) == expected


def test_failures_say_why(run_main):
    body = """
        REQUIRE(!net.run() && net.status() == TENCAST_BAD_WEIGHTS);
        REQUIRE(!net.load_weights("missing"));
        show(net.error_msg());
        REQUIRE(!net.load_weights("out/net.json") && !net.run());
        show(net.error_msg());
        net.arg_ids(1) = 10;
        REQUIRE(net.load_weights("out/net.weights.bin") && !net.run());
        REQUIRE(net.status() == TENCAST_BAD_INDEX);
        show(net.error_msg());
        net.arg_ids(1) = 9;
        REQUIRE(net.run() && !*net.error_msg());
        show(net.result_rows(1, 3));
    """
    missing, other, index, result = run_main(lookup(), "", body)
    assert (missing, float(result)) == ("cannot open the weights file", TABLE[9, 3])
    assert "another bundle's" in other
    assert "embedding" in index


def test_a_growing_cache_with_two_entry_points(run_main):
    model = parse("""g (float[2,n] x, float[2,t] past) => (float[2,?] present) {
        present = Concat<axis = 1>(past, x) }""")
    flags = "--alias present=past --dim t=0..5 --entry 1 --dim n=1 --entry many --dim n=1..3"
    body = """
        net.set_dim_many_t(0);
        net.set_dim_many_n(2);
        net.arg_many_x(1, 1) = 7;
        REQUIRE(net.run_many());
        net.set_dim_1_t(net.result_many_present_shape()[1]);
        net.arg_1_x(1, 0) = 8;
        REQUIRE(net.run_1() && net.result_1_present_count() == 6);
        show(net.result_1_present(1, 1));
        show(net.result_1_present(1, 2));
        REQUIRE(net.reset());
        show(net.arg_1_past(1, 1));
    """
    assert run_main(model, flags, body) == ["7", "8", "0"]


def test_partial_and_padded_inputs(run_main):
    feeds = {"i": np.zeros(9, np.int64), "o": np.zeros(4, np.int64)}
    model = make_bag_model(write_bag("sum", last=True), feeds, {"t": TABLE})
    body = """
        static_assert(NET_INPUT_I_PARTIAL && NET_INPUT_O_PADDED, "");
        net.arg_i(0) = 3, net.arg_i(1) = 4, net.arg_i(2) = 99;
        net.arg_o(1) = 2, net.arg_o(2) = 9;
        net.set_arg_i_length(2);
        net.set_arg_o_length(2);
        REQUIRE(net.run());
        show(net.result_y(0, 1));
        show(net.result_y(1, 1));
    """
    expected = combine_bags(TABLE, np.array([3, 4]), np.array([0]))[0, 1]
    assert list(map(float, run_main(model, "--embed-weights", body))) == [expected, 0]


def test_any_names(run_main, tmp_path):
    dim = '"*/??/\\'
    inputs = [value(name, [dim]) for name in HOSTILE_NAMES]
    model = build([node("Sum", HOSTILE_NAMES, ["y"])], inputs, [value("y", [dim])])
    body = """
        net.arg_x(0) = 1, net.arg_X(0) = 2, net.arg_x_data_2(0) = 4, net.arg_int(0) = 8;
        REQUIRE(net.run());
        show(net.result_y(0));
        net.set_dim_unnamed(0);
        REQUIRE(!net.run());
        show(net.error_msg());
    """
    total, message = run_main(model, f"--dim {dim}=1..2", body)
    assert total == "15"
    assert dim in message
    assert (tmp_path / "out" / "net.hpp").read_bytes().isascii()
