"""Writes the bundle `mpc`, a controller for a cart and pole, into a folder.

Further arguments are the target and its CPU.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

import tencast

CART_MASS, POLE_MASS, POLE_LENGTH, GRAVITY = 1.0, 0.2, 0.5, 9.81
PERIOD = 0.04  # seconds
HORIZON = 40  # periods
MAX_FORCE = 12.0  # newtons
ITERATIONS = 4  # in each period

# The cost is a sum of squares, and these weigh what is squared. A state is the cart's position, the
# pole's angle from upright, and their rates.
FORCE_WEIGHT = 0.1
STATE_WEIGHTS = jnp.array([1.5, 2.0, 0.3, 0.2])
FINAL_WEIGHTS = 5 * STATE_WEIGHTS
STEP_SIZES = jnp.array([1.0, 0.5, 0.15, 0.0])


def get_rates(state: Array, force: Array) -> Array:
    _, angle, speed, spin = state
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    push = force + POLE_MASS * sin * (POLE_LENGTH * spin**2 - GRAVITY * cos)
    acceleration = push / (CART_MASS + POLE_MASS * sin**2)
    return jnp.stack(
        [speed, spin, acceleration, (GRAVITY * sin - acceleration * cos) / POLE_LENGTH]
    )


def move(state: Array, force: Array) -> Array:
    """The state one period later, by the midpoint rule."""
    return state + PERIOD * get_rates(state + PERIOD / 2 * get_rates(state, force), force)


def find_policy(states: Array, last: Array, plan: Array) -> tuple[Array, Array]:
    """For each period, the best change of force, and its gain on a change of state.

    This is the Riccati recursion in square-root form. The cost to go is the squared length of
    `root @ [change of state, 1]`. QR updates `root` without squaring it, so float32 is enough.
    """

    def step_back(root: Array, period: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        state, force = period
        by_state, by_force = jax.jacfwd(move, (0, 1))(state, force)
        # The columns are for the change of force, the change of state, and 1.
        own = jnp.column_stack([jnp.eye(5), jnp.append(force, state)])
        own *= jnp.append(FORCE_WEIGHT, STATE_WEIGHTS)[:, None]
        later = root[:, :4] @ jnp.column_stack([by_force, by_state])
        r = jnp.linalg.qr(jnp.vstack([own, jnp.column_stack([later, root[:, 4]])]), mode="r")

        wanted = force - r[0, 5] / r[0, 0]
        change = jnp.clip(wanted, -MAX_FORCE, MAX_FORCE) - force
        # A force at its limit has no feedback, and the row that it cannot cancel stays in the cost.
        is_limited = jnp.abs(wanted) > MAX_FORCE
        gain = jnp.where(is_limited, 0, -r[0, 1:5] / r[0, 0])
        uncancelled = jnp.append(r[0, 1:5], r[0, 5] + r[0, 0] * change)
        return jnp.vstack([jnp.where(is_limited, uncancelled, 0), r[1:5, 1:]]), (change, gain)

    final = FINAL_WEIGHTS[:, None] * jnp.column_stack([jnp.eye(4), last])
    return lax.scan(step_back, jnp.vstack([jnp.zeros(5), final]), (states, plan), reverse=True)[1]


def improve(start: Array, plan: Array) -> Array:
    """One iteration of iLQR with limits on the force. It never makes the plan worse."""
    last, states = lax.scan(lambda state, force: (move(state, force), state), start, plan)
    changes, gains = find_policy(states, last, plan)

    def try_step(size: Array) -> tuple[Array, Array]:
        def follow(state: Array, period: Any) -> tuple[Array, Any]:
            planned_state, planned_force, change, gain = period
            force = planned_force + size * change + gain @ (state - planned_state)
            force = jnp.clip(force, -MAX_FORCE, MAX_FORCE)
            cost = (FORCE_WEIGHT * force) ** 2 + jnp.square(STATE_WEIGHTS * state).sum()
            return move(state, force), (force, cost)

        end, trail = lax.scan(follow, start, (states, plan, changes, gains))
        forces, costs = trail
        return forces, costs.sum() + jnp.square(FINAL_WEIGHTS * end).sum()

    plans, costs = jax.vmap(try_step)(STEP_SIZES)
    return plans[jnp.nanargmin(costs)]


def mpc(state: Array, plan: Array) -> dict[str, Array]:
    """The force to apply now, and the rest of the plan, from which the next call starts."""
    plan = lax.fori_loop(0, ITERATIONS, lambda _, plan: improve(state, plan), plan)
    return {"force": plan[0], "plan": jnp.append(plan[1:], plan[-1])}


if __name__ == "__main__":
    folder, *machine = sys.argv[1:]
    options: dict[str, Any] = dict(zip(["target", "cpu"], machine, strict=False))
    tencast.export(
        mpc,
        jnp.zeros(4),
        jnp.zeros(HORIZON),
        donate_argnames="plan",
        output_dir=folder,
        embed_weights=True,
        **options,
    )
