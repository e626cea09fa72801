"""Programs of the control set, rewritten for jax.jit with lax control flow.

Each function has its program's name, and takes the tensors that the original closes over.
"""

import inspect

import jax
import jax.numpy as jnp
from jax import lax

jax.config.update("jax_enable_x64", True)
# Every result is waited for, so handing the call to another thread would only add time.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def lstm_loop(w_in, w_h, bias):
    # Unrolling the scan, or taking the product with w_in out of it, measured slower.
    def step(state, x):
        h, c = state
        i, f, g, o = jnp.split(x @ w_in + h @ w_h + bias, 4, axis=1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    def run(xs):
        zeros = jnp.zeros((xs.shape[1], len(w_h)), xs.dtype)
        return lax.scan(step, (zeros, zeros), xs)[1]

    return run


def conjugate_gradient():
    def solve(a, b):
        def step(state):
            x, r, p, previous = state
            ap = a @ p
            alpha = previous / (p @ ap)
            r = r - alpha * ap
            rs = r @ r
            return x + alpha * p, r, r + (rs / previous) * p, rs

        first = jnp.zeros_like(b), b, b, b @ b
        return lax.while_loop(lambda state: jnp.sqrt(state[3]) > 1e-9, step, first)[0]

    return solve


def adaptive_ode():
    def slope(y):
        return jnp.stack([y[1], 2.0 * (1 - y[0] ** 2) * y[1] - y[0]])

    def integrate(y, end):
        def step(state):
            t, h, y = state
            h = jnp.minimum(h, end - t)
            k1 = slope(y)
            k2 = slope(y + h * k1)
            error = jnp.abs(0.5 * h * (k2 - k1)).max()
            # lax.cond measured slower than computing both sides.
            t = jnp.where(error <= 1e-2, t + h, t)
            y = jnp.where(error <= 1e-2, y + 0.5 * h * (k1 + k2), y)
            return t, h * jnp.clip(0.9 * jnp.sqrt(1e-2 / (error + 1e-12)), 0.2, 4.0), y

        first = jnp.zeros_like(end), jnp.full_like(end, 0.01), y
        return lax.while_loop(lambda state: state[0] < end, step, first)[2]

    return integrate


def stand_in(name, original, calls):
    """The named rewrite, compiled, and its calls. Both hold copies of the original's tensors."""
    rewrite = globals()[name]
    closure = inspect.getclosurevars(original).nonlocals
    tensors = (closure[parameter] for parameter in inspect.signature(rewrite).parameters)
    jitted = jax.jit(rewrite(*_arrays(tensors)))
    return lambda *args: jitted(*args).block_until_ready(), [_arrays(args) for args in calls]


def _arrays(tensors):
    return [jnp.array(tensor.numpy()) for tensor in tensors]
