"""Turns StableHLO's pretty form or its bytecode, on standard input, into the generic form."""

import sys

if __name__ == "__main__":
    from jax.interpreters import mlir
    from jaxlib.mlir.dialects import stablehlo

    given = sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf")
    with mlir.make_ir_context() as context:
        if given.startswith(b"ML\xefR") and b"StableHLO_v" in given[:32]:
            module = stablehlo.deserialize_portable_artifact(context, given)
        else:
            module = mlir.ir.Module.parse(given)
        text = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    sys.stdout.buffer.write(str(text).encode())
