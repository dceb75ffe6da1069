"""A kernel's behaviour at the edges of [0, 1]."""

import itertools
import math

import jax
import jax.numpy as jnp

from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.quadrature import gauss
from uccrl_jax.estimation.kernels import Kernel

BOUNDARIES = ("wrap", "reflect", "kernel", "none")
_MOMENT_NODES = 96


def shifts(boundary: str, reach: float) -> list[int]:
    """Where to put copies of [0, 1] (mirrored ones too, under "reflect") to cover `reach`."""
    period = {"wrap": 1, "reflect": 2}.get(boundary)
    if period is None:
        return [0]
    count = math.ceil((reach + period - 1) / period)
    return [period * i for i in range(-count, count + 1)]


def correction(kernel: Kernel, x: jax.Array, samples: jax.Array, bandwidth: Scalar) -> jax.Array:
    """[G, N]: what the boundary kernel at each x [G] adds to K((X − x)/h), for samples X [N].

    Near an edge only u in [a, b] is seen. The correction is the kernel's envelope times the
    polynomial that restores moments 0 to order − 1 there. It is built from the envelope's
    orthonormal polynomials on [a, b], since the moment matrix is too ill-conditioned for float32.
    """
    a = jnp.maximum(-kernel.support, -x / bandwidth)[:, None]
    b = jnp.minimum(kernel.support, (1 - x) / bandwidth)[:, None]
    nodes, weights = (jnp.asarray(part)[None] for part in gauss(_MOMENT_NODES))
    nodes, weights = _by_pieces(kernel, a, b, nodes, weights)
    measure, seen = weights * kernel.envelope(nodes), weights * kernel(nodes)
    u = (samples[None] - x[:, None]) / bandwidth

    def integral(values: jax.Array) -> jax.Array:
        return values.sum(axis=1, keepdims=True)

    # Each polynomial is kept at the nodes, at 0 and at the samples.
    points = [nodes, jnp.zeros_like(a), jnp.clip(u, a, b)]
    current = [jnp.ones_like(p) for p in points]
    before = [jnp.zeros_like(p) for p in points]
    total = jnp.zeros_like(u)
    for _ in range(kernel.order):
        norm = jnp.sqrt(integral(measure * current[0] ** 2))
        current = [p / norm for p in current]
        total += current[2] * (current[1] - integral(seen * current[0]))
        centre = integral(measure * nodes * current[0] ** 2)
        after = [
            (z - centre) * p - norm * q for z, p, q in zip(points, current, before, strict=True)
        ]
        before, current = current, after
    is_cut = (a > -kernel.support) | (b < kernel.support)
    return jnp.where(is_cut, kernel.envelope(u) * total, 0)


def _by_pieces(
    kernel: Kernel, a: jax.Array, b: jax.Array, nodes: jax.Array, weights: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A quadrature rule on [0, 1], moved to each smooth piece of the kernel within [a, b]."""
    ends = [a, *(jnp.clip(x, a, b) for x in kernel.breaks()[1:-1]), b]
    pieces = [(x + (y - x) * nodes, (y - x) * weights) for x, y in itertools.pairwise(ends)]
    return jnp.hstack([x for x, _ in pieces]), jnp.hstack([w for _, w in pieces])
