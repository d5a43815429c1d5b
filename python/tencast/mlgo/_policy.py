"""The policy's network, and its file.

The network has three parts. The encoder learns nothing, and exists only as ONNX, which training
runs through Tencast. The clone tells how likely the default is to take each choice; it is here
twice, as ONNX and for JAX to differentiate. The last part rates each choice by a weighted sum of
its features and the clone's probability. Its parameters are the policy weights, which PPO trains.

The current range is the live range that needs a register.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray
from onnx import numpy_helper

import tencast
from tencast.mlgo._compiler import CHOICES, Floats

FORMAT_VERSION = 1
_HIDDEN = (32, 16)
# The features that a choice is also given as a ratio to the current range's.
_COMPARED = ("spill_weight", "spill_cost", "overlap_cost", "next_use")
# How many inputs the encoder adds to the normalised features.
_RELATIONS = 5 + len(_COMPARED)
# The current range's features on which the weights of the sum depend.
_SITUATION = ("register_bytes", "evictions_per_range", "is_local", "max_stage")
# The warm start's weight for the clone's probability. Less, and it strays from the default.
# More, and no small change of the policy weights alters a choice, so PPO finds no slope.
_TRUST = 0.3
_NEVER = -1e9
_BATCH = 4096

# LLVM's default compares spill weights exactly, which quantiles blur, and often takes the first
# register that will do. So the encoder also tells whether a choice is lighter than the current
# range, how many choices are lighter still, and how many lighter ones come before it.
_ENCODER = """
  lows = Slice(quantiles, first, last, second)
  highs = Slice(quantiles, second, beyond, second)
  gaps = Sub(highs, lows)
  widths = Max(gaps, tiny)
  columns = Unsqueeze(features, last)
  offsets = Sub(columns, lows)
  shares = Div(offsets, widths)
  passed = Clip(shares, zero, one)
  normalized = ReduceMean<keepdims = 0>(passed, last)

  legal = Gather<axis = 2>(features, mask_index)
  weight = Gather<axis = 2>(features, weight_index)
  own = Mul(legal, is_own)
  registers = Sub(legal, own)
  own_weight = Gather<axis = 1>(weight, own_index)
  is_lighter = Less(weight, own_weight)
  lighter = Cast<to = 1>(is_lighter)
  compared = Gather<axis = 2>(features, compared_indices)
  numerator = Add(compared, tiny)
  denominator = Gather<axis = 1>(numerator, own_index)
  ratio = Div(numerator, denominator)
  logarithm = Log(ratio)
  relative = Softsign(logarithm)

  others = Transpose<perm = [0, 2, 1]>(weight)
  is_less = Less(others, weight)
  is_tie = Equal(others, weight)
  wins_tie = And(is_tie, is_earlier)
  is_before = Or(is_less, wins_tie)
  before = Cast<to = 1>(is_before)
  rank = MatMul(before, registers)
  place = Add(rank, one)
  nearness = Reciprocal(place)
  remoteness = Div(rank, choices)

  evictable = Mul(lighter, registers)
  earlier = CumSum<exclusive = 1>(evictable, choice_axis)
  turn = Add(earlier, one)
  priority = Div(evictable, turn)
  encoded = Concat<axis = 2>(normalized, relative, lighter, nearness, remoteness, priority, own)
"""

_SCORER = """
  current = Gather<axis = 1>(encoded, own_index)
  context = MatMul(current, from_current)
  shift = Add(context, bias1)
  product1 = MatMul(encoded, from_choice)
  sum1 = Add(product1, shift)
  hidden1 = Relu(sum1)
  product2 = MatMul(hidden1, layer2)
  sum2 = Add(product2, bias2)
  hidden2 = Relu(sum2)
  cloned = MatMul(hidden2, layer3)
  is_legal = Greater(legal, zero)
  masked = Where(is_legal, cloned, never)
  probabilities = Softmax<axis = 1>(masked)

  centered = Sub(current, half)
  situation = Gather<axis = 2>(centered, situation_indices)
  adjustment = MatMul(situation, adjustments)
  sum_weights = Add(base_weights, adjustment)
  summands = Concat<axis = 2>(encoded, probabilities)
  terms = Mul(summands, sum_weights)
  ratings = ReduceSum<keepdims = 0>(terms, last)
  keep_rating = MatMul(centered, keep_weights)
  keep_ratings = Mul(keep_rating, own_weights)
  logits = Add(ratings, keep_ratings)
"""


@dataclass(frozen=True)
class Architecture:
    """All of a policy but its weights, which are one flat array."""

    # `architecture`, `llvm_version` and `features`, as the advisor reports them.
    compiler: Mapping[str, Any]
    quantiles: Floats

    @property
    def _clone_shapes(self) -> dict[str, tuple[int, ...]]:
        inputs = len(self.quantiles) + _RELATIONS
        return {
            "from_choice": (inputs, _HIDDEN[0]),
            "from_current": (inputs, _HIDDEN[0]),
            "bias1": (_HIDDEN[0],),
            "layer2": _HIDDEN,
            "bias2": (_HIDDEN[1],),
            "layer3": (_HIDDEN[1], 1),
        }

    @property
    def _policy_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        inputs = len(self.quantiles) + _RELATIONS
        return {
            # The weights of the sum: one for each input, and the last for the clone's probability.
            "base_weights": (inputs + 1,),
            # How those weights change with the current range's features.
            "adjustments": (len(_SITUATION), inputs + 1),
            # How the current range's features add to the rating of evicting nothing.
            "keep_weights": (inputs,),
        }

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return self._clone_shapes | self._policy_weight_shapes

    @property
    def policy_weight_count(self) -> int:
        """The policy weights are the last of all weights, after the clone's."""
        return sum(map(math.prod, self._policy_weight_shapes.values()))

    def initialize(self, random: np.random.Generator) -> Floats:
        """An untrained clone, and policy weights that favour its probability and light ranges."""
        parts = {name: np.zeros(shape) for name, shape in self._shapes.items()}
        for name, shape in self._clone_shapes.items():
            if len(shape) == 2:
                parts[name] = random.normal(0, shape[0] ** -0.5, shape)
        parts["base_weights"][len(self.quantiles) + _COMPARED.index("spill_weight")] = -1
        parts["base_weights"][-1] = _TRUST
        return np.concatenate([part.ravel() for part in parts.values()]).astype(np.float32)

    def get_legal(self, observations: Floats) -> NDArray[np.bool_]:
        return np.not_equal(observations[..., self.compiler["features"].index("mask")], 0)

    def encode(self, observations: Floats) -> Floats:
        return run_model(self._build(None).SerializeToString(), observations)

    def run_clone(self, weights: jax.Array, encoded: jax.Array, legal: jax.Array) -> jax.Array:
        """The logarithm of `_SCORER`'s probabilities."""
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        from_choice, from_current, bias1, layer2, bias2, layer3, *_ = map(
            jnp.reshape, jnp.split(weights, ends[:-1]), self._shapes.values()
        )
        hidden = jax.nn.relu(encoded @ from_choice + (encoded[:, -1:] @ from_current + bias1))
        cloned = jax.nn.relu(hidden @ layer2 + bias2) @ layer3[:, 0]
        return jax.nn.log_softmax(jnp.where(legal, cloned, _NEVER))

    def _build(self, weights: Floats | None) -> onnx.ModelProto:
        """With no weights, the encoder alone."""
        features = self.compiler["features"]
        order = np.arange(CHOICES)
        constants: dict[str, Any] = {
            "quantiles": self.quantiles,
            "mask_index": [features.index("mask")],
            "weight_index": [features.index("spill_weight")],
            "compared_indices": [features.index(name) for name in _COMPARED],
            "situation_indices": [features.index(name) for name in _SITUATION],
            "half": np.float32(0.5),
            "own_weights": np.float32(order == CHOICES - 1) / 2,
            "never": np.float32(_NEVER),
            "choice_axis": 1,
            "own_index": [CHOICES - 1],
            "first": [0],
            "second": [1],
            "last": [-1],
            "beyond": [self.quantiles.shape[1]],
            "zero": np.float32(0),
            "one": np.float32(1),
            "tiny": np.float32(1e-9),
            "choices": np.float32(CHOICES),
            "is_earlier": order < order[:, None],
            "is_own": np.float32(order[:, None] == CHOICES - 1),
        }
        inputs = f"float[decisions, {CHOICES}, {len(features)}] features"
        output = f"float[decisions, {CHOICES}, {len(features) + _RELATIONS}] encoded"
        body = _ENCODER
        if weights is not None:
            inputs += f", float[{len(weights)}] weights"
            output = f"float[decisions, {CHOICES}] logits"
            constants["weights"] = weights
            constants["sizes"] = [math.prod(shape) for shape in self._shapes.values()]
            body += (
                f"{', '.join(f'flat_{name}' for name in self._shapes)} = Split(weights, sizes)\n"
            )
            for name, shape in self._shapes.items():
                constants[f"shape_{name}"] = shape
                body += f"{name} = Reshape(flat_{name}, shape_{name})\n"
            body += _SCORER
        model = onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["" : 18], producer_name: "tencast">'
            f"policy ({inputs}) => ({output}) {{{body}}}"
        )
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
        )
        return model

    def serialize(self, weights: Floats, trained_on: list[str]) -> bytes:
        model = self._build(np.asarray(weights, np.float32))
        onnx.helper.set_model_props(
            model,
            {
                "tencast.policy_version": str(FORMAT_VERSION),
                "architecture": self.compiler["architecture"],
                "llvm_version": self.compiler["llvm_version"],
                "features": ",".join(self.compiler["features"]),
                "trained_on": json.dumps(trained_on),
            },
        )
        return bytes(model.SerializeToString())


def add_to_policy_weights(weights: Floats, change: Floats) -> Floats:
    return weights + np.pad(change, (len(weights) - len(change), 0))


def run_model(model: bytes, observations: Floats) -> Floats:
    session = tencast.InferenceSession(model, threads=1)
    batches = np.array_split(observations, len(observations) // _BATCH + 1)
    return np.concatenate([session.run(None, {"features": batch})[0] for batch in batches])
