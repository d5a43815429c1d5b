"""Sliding windows on a 32-bit CPU that has no divider, where instructions can be counted."""

import subprocess

import numpy as np
import onnx
from bench import REPOSITORY
from bench.cortex_m.board import BOARDS, Firmware, compile_runner

from helpers.onnx_models import assert_same, open_onnxruntime
from helpers.streams import BEHIND, Stream, draw

CALLS = 20

# Turns the runner's one call into several, on rings. With UNWRAP, the last is in plain order.
REPEATER = f"""
#include "tencast.h"
int32_t __real_model_run(const tencast_call *), model_unwrap(const tencast_call *);
int32_t __wrap_model_run(const tencast_call *given) {{
  static int64_t start;
  tencast_call call = *given;
  int32_t status = TENCAST_OK;
  call.window_starts = &start;
  for (int index = 1; index < {CALLS}; ++index)
    status |= __real_model_run(&call);
#ifdef UNWRAP
  status |= model_unwrap(&call);
  call.window_starts = 0;
#endif
  return status | __real_model_run(&call);
}}
"""


def test_the_instructions_of_a_call_do_not_follow_the_history(tmp_path):
    board = BOARDS["m0"]
    (tmp_path / "repeater.c").write_text(REPEATER)
    runner = [*compile_runner(board, tmp_path), tmp_path / "repeater.c"]
    runner += ["-Wl,--wrap=model_run", f"-I{REPOSITORY / 'runtime'}"]

    def count_instructions(dilation, *flags):
        nodes = BEHIND + f"y = ConvInteger<dilations=[{dilation}]>(c, w)"
        weights = {"w": draw((4, 8, 3), np.uint8, 0)}
        stream = Stream(nodes, (1, 8, 2 * dilation), 2, (3,), weights, np.uint8)
        onnx.save(stream.make_model(), tmp_path / "model.onnx")
        feeds = {"x": stream.get_block(3, 1), "s": draw(stream.shape, np.uint8, 2)}
        reference, state = open_onnxruntime(stream.make_model()), feeds["s"]
        for _ in range(CALLS):
            y, state = reference.run(None, feeds | {"s": state})
        firmware = Firmware(
            board, [*runner, *flags], tmp_path / "model.onnx", tmp_path, *stream.flags
        )
        run = firmware.run(feeds, [y])
        assert_same(run.outputs, [y])
        imports = subprocess.check_output(["arm-none-eabi-nm", "-u", tmp_path / "model.o"])
        assert b"div" not in imports
        return run.instructions

    count_instructions(23, "-DUNWRAP")
    assert 0 < count_instructions(2300) < 1.1 * count_instructions(23)
