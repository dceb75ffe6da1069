"""Functions that several benchmarks are made of."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core.pytree import Scalar


def cos_turn(x: jax.Array) -> jax.Array:
    """cos 2πx on [0, 1], to float32's precision, and several times faster than `jnp.cos`."""
    angle = 2 * math.pi * (jnp.abs(x - 0.5) - 0.25)
    square = angle * angle
    series: Scalar = 0.0
    for k in range(13, 0, -2):
        series = series * square + (-1) ** (k // 2) / math.factorial(k)
    return angle * series


def wrap(x: jax.Array) -> jax.Array:
    """x mod 1."""
    return x - jnp.floor(x)


def triangle_cdf(z: jax.Array) -> jax.Array:
    """The distribution function of the difference of two uniform draws from (0, 1)."""
    z = jnp.clip(z, -1, 1)
    return 0.5 + z - z * jnp.abs(z) / 2


def wrapped_triangle_masses(edges: jax.Array, aim: jax.Array, width: float) -> jax.Array:
    """Each cell's probability of aim + width·Z mod 1, where Z is triangular on [−1, 1]."""
    return jnp.diff(sum(triangle_cdf((edges + turn - aim) / width) for turn in (-1, 0, 1)))


def clipped_normal_weights(
    mean: np.ndarray, deviation: np.ndarray | float, points: np.ndarray
) -> np.ndarray:
    """[..., points]: the weights that give E f(X), for a normal X that is clipped to the points.

    They are exact if f is linear between the points. `mean` has a last axis of length 1.
    """
    from scipy.special import ndtr

    z = (mean - points) / deviation
    excess = deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))  # E(X − x)⁺
    return -np.diff(-np.diff(excess) / np.diff(points), prepend=1, append=0)
