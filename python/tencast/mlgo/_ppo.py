"""Proximal policy optimisation of a Gaussian policy, whose action is an episode's policy weights.

Random choices at single decisions teach next to nothing: allocation is chaotic, and one score
cannot tell which of hundreds of them helped. Policy weights that hold for a whole episode move the
score far more. There is no critic, since the other episodes of a function are a better baseline.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tencast.mlgo._compiler import Floats
from tencast.mlgo._policy import add_to_policy_weights
from tencast.mlgo._rollouts import NOISE, Rollout

_CLIP = 0.2
_EPOCHS = 4
# With the next, in standard deviations of the noise.
_LEARNING_RATE = 4.0
_LONGEST_GRADIENT = 1.0
# Only the ratios of the policy weights count. Left to grow, they would drown the noise, and keep
# every step that chance has made. Such a policy does worse on code that it has not seen.
_DECAY = 0.015
# Differences of reward well below this are mostly luck, and are not scaled up.
_LEAST_SPREAD = 0.02


def _get_advantages(rewards: Floats) -> Floats:
    return np.asarray((rewards - rewards.mean()) / np.float32(rewards.std() + _LEAST_SPREAD))


def _get_loss(shift: jax.Array, noise: jax.Array, advantages: jax.Array) -> jax.Array:
    """`shift` is how far the policy's mean has moved since the episodes were played."""
    ratio = jnp.exp((noise - shift / 2) @ shift)
    clipped = jnp.clip(ratio, 1 - _CLIP, 1 + _CLIP)
    return -jnp.minimum(ratio * advantages, clipped * advantages).mean()


@jax.jit
def _find_shift(noise: jax.Array, advantages: jax.Array, rate: float) -> jax.Array:
    optimizer = optax.chain(optax.clip_by_global_norm(_LONGEST_GRADIENT), optax.sgd(rate))
    shift = jnp.zeros(noise.shape[1])
    state = optimizer.init(shift)
    for _ in range(_EPOCHS):
        change, state = optimizer.update(jax.grad(_get_loss)(shift, noise, advantages), state)
        shift += change
    return shift


def improve(weights: Floats, rollouts: list[Rollout], progress: float) -> Floats:
    """The learning rate falls as `progress` goes from 0 to 1."""
    if not rollouts:
        return weights
    noise = np.concatenate([each.noise for each in rollouts])
    advantages = np.concatenate([_get_advantages(each.rewards[1:]) for each in rollouts])
    pace = min(1, 1.5 * (1 - progress))
    shift = np.asarray(_find_shift(noise, advantages, pace * _LEARNING_RATE))
    return add_to_policy_weights(weights, NOISE * shift - pace * _DECAY * weights[-len(shift) :])
