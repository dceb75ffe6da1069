"""A batch of transitions: its checks, and kernel averages over it."""

import functools
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.core import checks
from uccrl_jax.core.compiler.traced import trace_with_leaves
from uccrl_jax.core.pytree import Pytree, Scalar, namespace, static
from uccrl_jax.core.types import Array, Truth
from uccrl_jax.estimation.similarity import Metric, Profile, Similarity

MAX_ENTRIES = 2**28
"""The most entries in a matrix of weights: 1 GiB, which KBRL reaches at 16,384 samples."""


class Samples(Pytree):
    """Transitions, and how to average them around a state."""

    states: Array  # [N, d]
    actions: Array  # [N] int32
    rewards: Array  # [N]
    next_states: Array  # [N, d]
    continues: jax.Array  # [N], 0 after a terminal transition and else 1
    similarity: Similarity
    beta: Scalar
    num_actions: int = static()

    def shares(self, x: Array) -> jax.Array:
        """[..., N]: w_i/(β + Σw), where the sum runs over the samples with sample i's action."""
        logs = self.similarity.log_weights(self.similarity.distances(x, jnp.asarray(self.states)))
        shares = jnp.zeros_like(logs)
        for action in range(self.num_actions):
            own = jnp.where(jnp.broadcast_to(self.actions == action, logs.shape), logs, -math.inf)
            shares += normalised(own, self.beta)
        return shares

    def average(self, shares: jax.Array, targets: jax.Array) -> jax.Array:
        """[..., A]: each action's average of targets [N]. It is −∞ for one with no samples."""
        taken = self.actions[:, None] == jnp.arange(self.num_actions, dtype=jnp.int32)[None]
        means = jnp.matmul(shares, jnp.where(taken, targets[:, None], 0), precision="highest")
        return jnp.where(jnp.broadcast_to(taken.any(axis=0), means.shape), means, -math.inf)

    def overview(self) -> dict[str, object]:
        """The fields that a model or its solution prints."""
        bandwidth = self.similarity.bandwidth
        return {"states": self.states, "num_actions": self.num_actions, "bandwidth": bandwidth}


def normalised(logs: jax.Array, beta: Scalar) -> jax.Array:
    """w/(β + Σw) along the last axis, from log w. It is 0 where that would be 0/0."""
    top = jnp.maximum(logs.max(axis=-1, keepdims=True), jnp.log(beta))
    top = jnp.where(top == -math.inf, 0, top)
    weights = jnp.exp(logs - top)
    return weights / jnp.maximum(
        weights.sum(axis=-1, keepdims=True) + jnp.exp(jnp.log(beta) - top), 1
    )


def checked_samples(
    states: object,
    actions: object,
    rewards: object,
    next_states: object,
    terminals: object,
    num_actions: int,
    bandwidth: Scalar,
    metric: Metric | None,
    profile: Profile | None,
    beta: Scalar = 0.0,
) -> Samples:
    num_actions = checks.integer("num_actions", num_actions, high=256)
    states, valid = finite("states", states)
    if states.ndim != 2 or states.size == 0:
        raise ValueError(f"states must have shape [N, d] with N, d ≥ 1, got {states.shape}")
    each = (len(states),)
    checked = (
        finite("actions", actions, each),
        finite("rewards", rewards, each),
        finite("next_states", next_states, states.shape),
        finite("terminals", np.zeros(each) if terminals is None else terminals, each),
    )
    actions, rewards, next_states, ends = (x for x, _ in checked)
    valid = functools.reduce(
        operator.and_, (is_finite for _, is_finite in checked), valid
    ) & checks.require(
        (actions >= 0) & (actions < num_actions) & (actions % 1 == 0),
        lambda i: (
            f"actions[{i}] must be a whole number from 0 to {num_actions - 1}, got {actions[i]:g}"
        ),
    )
    state, number = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (states.shape[1:], ()))
    similarity = Similarity(
        checks.number("bandwidth", bandwidth, "(0, inf)"),
        None if metric is None else trace_with_leaves("metric", metric, state, state),
        None if profile is None else trace_with_leaves("profile", profile, number),
    )
    return Samples(
        states,
        actions.astype(np.int32),
        checks.nan_unless(valid, rewards),
        next_states,
        (ends == 0).astype(np.float32),
        similarity,
        checks.number("beta", beta, "[0, inf)"),
        num_actions,
    )


def finite(name: str, value: object, shape: tuple[int, ...] | None = None) -> tuple[Array, Truth]:
    """The array, and whether it is finite."""
    x = checks.array(name, value)
    if shape is not None and x.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match states, got {x.shape}")
    is_finite = namespace(x).abs(x) < np.inf
    return x, checks.require(is_finite, lambda i=0, *_: f"{name}[{i}] is NaN or infinite")


def check_size(anchors: int, samples: Samples, remedy: str) -> None:
    size = 4 * anchors * len(samples.rewards)
    checks.memory(size, "the matrix of weights", remedy, 4 * MAX_ENTRIES)
