"""Controllers and robots."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax

from bench.jax_race import Program
from bench.science.suite import cart_pole, in_float32, in_float64, normal, real, rk4


@in_float64
def regulator() -> Program:
    """Discretises a plant of 12 states with `expm`, and iterates Riccati's equation."""

    def design(a: Any, b: Any) -> Any:
        n, m = b.shape
        held = jsp.linalg.expm(0.05 * jnp.pad(jnp.hstack([a, b]), ((0, m), (0, 0))))
        a, b = held[:n, :n], held[:n, n:]

        def improve(cost: Any, _: Any) -> Any:
            gain = jnp.linalg.solve(jnp.eye(m) + b.T @ cost @ b, b.T @ cost @ a)
            closed = a - b @ gain
            return jnp.eye(n) + gain.T @ gain + closed.T @ cost @ closed, gain

        return lax.scan(improve, jnp.eye(n), length=100)[1][-1]

    return design, (normal(12, 12) / 3, normal(12, 4))


@in_float64
def ilqr() -> Program:
    """Five iterations over 50 steps of a cart and pole."""

    def move(x: Any, u: Any) -> Any:
        return rk4(lambda state: cart_pole(state, u[0]), x, 0.02)

    def retreat(value: Any, point: Any) -> Any:
        (slope, curve), (x, u), (a, b) = value, point, jax.jacfwd(move, (0, 1))(*point)
        quu, qux = 0.01 * jnp.eye(1) + b.T @ curve @ b, b.T @ curve @ a
        push, gain = jnp.linalg.solve(quu, 0.01 * u + b.T @ slope), jnp.linalg.solve(quu, qux)
        value = x + a.T @ slope - qux.T @ push, jnp.eye(4) + a.T @ curve @ a - qux.T @ gain
        return value, (push, gain)

    def plan(start: Any, forces: Any) -> Any:
        def follow(x: Any, step: Any) -> Any:
            old_x, old_u, push, gain = step
            u = old_u - push / 2 - gain @ (x - old_x)
            return move(x, u), (x, u)

        def improve(_: Any, path: Any) -> Any:
            policy = lax.scan(retreat, (path[0], jnp.eye(4)), path[1], reverse=True)[1]
            return lax.scan(follow, start, (*path[1], *policy))

        return lax.fori_loop(
            0, 5, improve, lax.scan(lambda x, u: (move(x, u), (x, u)), start, forces)
        )

    return plan, (real([0, 0, 0.05, 0]), real(np.zeros((50, 1))))


@in_float32
def boxed_quadratic_program() -> Program:
    """100 steps of ADMM on 40 variables, as in a linear predictive controller."""

    def solve(response: Any, error: Any) -> Any:
        factor = jsp.linalg.cho_factor(response.T @ response + 2 * jnp.eye(40))

        def advance(_: Any, state: Any) -> Any:
            free = jsp.linalg.cho_solve(factor, state[0] - state[1] - response.T @ error)
            boxed = jnp.clip(free + state[1], -0.3, 0.3)
            return boxed, state[1] + free - boxed

        return lax.fori_loop(0, 100, advance, (jnp.zeros(40), jnp.zeros(40)))[0]

    return solve, (normal(80, 40) / 4, normal(80))


@in_float32
def path_integral_control() -> Program:
    """Weighs 512 random plans of 30 steps by their costs."""

    def cost(start: Any, forces: Any) -> Any:
        def advance(x: Any, force: Any) -> Any:
            return x + 0.02 * cart_pole(x, force), x @ x

        return lax.scan(advance, start, forces)[1].mean()

    def plan(start: Any, forces: Any, key: Any) -> Any:
        plans = forces + 3 * jax.random.normal(key, (512, 30))
        return jax.nn.softmax(-jax.vmap(cost, (None, 0))(start, plans)) @ plans

    return plan, (real([0, 0, 0.2, 0]), normal(30), jax.random.key(0))


@in_float64
def inverse_kinematics() -> Program:
    """20 steps with the pseudo-inverse, for an arm of seven joints."""

    def reach(angles: Any) -> Any:
        tip = jnp.zeros(3)
        for joint, angle in enumerate(angles):
            c, s = jnp.cos(angle), jnp.sin(angle)
            turn = jnp.roll(jnp.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]), joint % 2, (0, 1))
            tip = turn @ (tip + jnp.array([0.1, 0, 0.2]))
        return tip

    def solve(start: Any, goal: Any) -> Any:
        def advance(_: Any, angles: Any) -> Any:
            return angles + jnp.linalg.pinv(jax.jacfwd(reach)(angles)) @ (goal - reach(angles)) / 2

        return lax.fori_loop(0, 20, advance, start)

    return solve, (normal(7) / 2, real(reach(normal(7) / 2 + 0.2)))


@in_float32
def pose_alignment() -> Program:
    """Kabsch's rotation, for each of 256 pairs of clouds."""

    def align(a: Any, b: Any) -> Any:
        u, _, vt = jnp.linalg.svd((a - a.mean(0)).T @ (b - b.mean(0)))
        return u.at[:, 2].multiply(jnp.linalg.det(u @ vt)) @ vt

    clouds = normal(256, 20, 3)
    return jax.vmap(align), (clouds, np.roll(clouds, 1, 2) + normal(256, 20, 3, seed=1) / 10)


@in_float64
def frequency_response() -> Program:
    """Of a plant of eight states, at 200 frequencies, with its largest gain at each."""

    def respond(a: Any, b: Any, c: Any) -> Any:
        s = 1j * jnp.logspace(-2, 2, 200)[:, None, None]
        response = c @ jnp.linalg.solve(s * jnp.eye(8) - a, b)
        return response, jnp.linalg.svd(response, compute_uv=False)[:, 0]

    return respond, (normal(8, 8) - real(np.eye(8)), normal(8, 2), normal(2, 8))
