"""The back end of `torch.compile`, which PyTorch finds through an entry point.

Dynamo captures a graph, and AOTAutograd makes it a pure function of ATen's operators. It thereby
deals with autocast, mutated inputs, and outputs that are views of inputs. `compile_graph` then cuts
that function into segments for Tencast, and the nodes that stay in PyTorch.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch.fx import GraphModule, Node

from tencast._torch import fallback
from tencast._torch.decompositions import get_decompositions
from tencast._torch.rewrites import rewrite
from tencast._torch.segment import check_options, compile_graph


class _NeedsGradientsError(Exception):
    pass


def _refuse_gradients(*_: Any) -> None:
    raise _NeedsGradientsError


def _returns_gradients(captured: GraphModule) -> bool:
    """Whether a result requires them. It spares AOTAutograd tracing the backward pass."""
    results = (node.meta.get("example_value") for node in _get_results(captured))
    return torch.is_grad_enabled() and any(getattr(r, "requires_grad", False) for r in results)


def _get_results(module: GraphModule) -> list[Node]:
    return list(module.graph.output_node().all_input_nodes)


def _find_weights(module: GraphModule) -> set[Node]:
    """The parameters, buffers and literals that the graph does not change.

    This only decides what is worth packing: whether one has changed is checked at every call.
    """
    metadata = torch._guards.TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")
    kept = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
    return {
        *(node for index, node in enumerate(inputs) if index in kept),
        *module.graph.find_nodes(op="get_attr"),
    }


def _compile_function(
    options: Mapping[str, Any], module: GraphModule, _: Sequence[Any]
) -> Callable[[list[Any]], Any]:
    rewrite(module)
    function = compile_graph(module, _find_weights(module), options, {})

    def run(arguments: list[Any]) -> Any:
        return function(*arguments)

    vars(run)["_boxed_call"] = True
    return run


class _Backend:
    __name__ = "tencast"

    def __call__(
        self,
        captured: GraphModule,
        examples: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        **hints: Any,
    ) -> Any:
        """The `hints`, such as `mode`, are for Inductor."""
        options = check_options(options or {})
        try:
            if _returns_gradients(captured):
                raise _NeedsGradientsError
            compile_captured = aot_autograd(
                fw_compiler=_refuse_gradients,
                inference_compiler=partial(_compile_function, options),
                decompositions=get_decompositions(),
            )
            return compile_captured(captured, examples)
        except (RestartAnalysis, Warning):
            raise
        except _NeedsGradientsError:
            fallback.warn_of_gradients()
        except Exception as error:
            fallback.warn_of_failure(error)
        return captured.forward

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        fallback.forget_warnings()


backend = _Backend()
