"""Kernel-based RL from a batch of transitions (Ormoneit and Sen, 2002), and its linear-time form.

>>> states, next_states = [[0.0], [0.0], [1.0], [1.0]], [[0.0], [1.0], [0.0], [1.0]]
>>> actions, rewards = [0, 1, 0, 1], [0.1, 0.0, 0.0, 1.0]
>>> model = fit_kbrl(states, actions, rewards, next_states, num_actions=2, bandwidth=0.1)
>>> solution = model.solve(horizon=3)
>>> int(solution.act([0.0], stage=0)), int(solution.act([0.0], stage=2))
(1, 0)
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.core import checks
from uccrl_jax.core.compiler import modes
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.compiler.traced import trace_with_leaves
from uccrl_jax.core.pytree import Pytree, Scalar, static
from uccrl_jax.estimation.similarity import Similarity
from uccrl_jax.planning.dynamic_programming import backward_induction, discounted

MAX_ENTRIES = 2**28
"""Of a matrix of weights: 1 GiB, which KBRL reaches at 16,384 samples."""


class Samples(Pytree):
    """Transitions, and how to average them around a state."""

    states: jax.Array  # [N, d]
    actions: jax.Array  # [N] int32
    rewards: jax.Array  # [N]
    next_states: jax.Array  # [N, d]
    continues: jax.Array  # [N], 0 after a terminal transition and else 1
    similarity: Similarity
    beta: Scalar
    num_actions: int = static()

    def shares(self, x: jax.Array) -> jax.Array:
        """[..., N]: w_i/(β + Σw), where the sum runs over the samples with sample i's action."""
        logs = self.similarity.log_weights(self.similarity.distances(x, self.states))
        shares = jnp.zeros_like(logs)
        for action in range(self.num_actions):
            own = jnp.where(jnp.broadcast_to(self.actions == action, logs.shape), logs, -math.inf)
            shares += _normalised(own, self.beta)
        return shares

    def average(self, shares: jax.Array, targets: jax.Array) -> jax.Array:
        """[..., A]: each action's average of targets [N]. It is −∞ for one with no samples."""
        taken = self.actions[:, None] == jnp.arange(self.num_actions, dtype=jnp.int32)[None]
        means = jnp.matmul(shares, jnp.where(taken, targets[:, None], 0), precision="highest")
        return jnp.where(jnp.broadcast_to(taken.any(axis=0), means.shape), means, -math.inf)


class Solution(Pytree):
    """Action values at any state. `stage` counts from 0; with no horizon it is ignored."""

    samples: Samples
    targets: jax.Array  # [H, N], or [N] if discounted: each reward plus the value of what follows
    converged: jax.Array  # [] bool
    level: jax.Array  # [H] or []: a part of every value, which `targets` leave out

    @modes.without_debugging()
    def q(self, x: ArrayLike, stage: Scalar = None) -> jax.Array:
        """[..., A], at states x [..., d]."""
        level, rest = self._q(x, stage)
        return level + rest

    def value(self, x: ArrayLike, stage: Scalar = None) -> jax.Array:
        return self.q(x, stage).max(axis=-1)

    @modes.without_debugging()
    def act(self, x: ArrayLike, stage: Scalar = None) -> jax.Array:
        """The best action, or -1 where the values are NaN."""
        _, q = self._q(x, stage)
        return jnp.where(jnp.isnan(q).any(axis=-1), -1, q.argmax(axis=-1))

    def _q(self, x: ArrayLike, stage: Scalar) -> tuple[jax.Array, jax.Array]:
        if jnp.ndim(self.converged) or np.shape(stage):
            raise ValueError("the solution or the stage is a batch: use jax.vmap over it")
        x, dim = checks.array("x", x), self.samples.states.shape[1]
        if x.shape[-1:] != (dim,):
            raise ValueError(f"x must have shape [..., {dim}], got {x.shape}")
        level, targets = self.level, self.targets
        if targets.ndim == 2:
            stage = 0 if stage is None and len(targets) == 1 else stage
            stage, valid = checks.index("stage", stage, len(targets))
            level, targets = level[stage], checks.nan_unless(valid, targets[stage])
        return level, _q(self.samples, targets, x)


class Model(Pytree):
    """What `fit_kbrl` and `fit_kbsf` return.

    A backup averages the samples' targets at some anchors: the sampled next states themselves,
    or KBSF's representatives, whose values are then spread back over the next states.
    """

    samples: Samples
    gather: jax.Array  # [anchors, N]
    spread: jax.Array | None  # [N, anchors]

    def solve(
        self,
        *,
        horizon: int | None = None,
        discount: Scalar = None,
        tol: Scalar = 0.0,
        max_iter: int = 100_000,
    ) -> Solution:
        """Plan for a finite `horizon`, with a `discount`, or both.

        `tol` is for no horizon, and is raised to what float32 can resolve.
        """
        if horizon is None and discount is None:
            raise ValueError("give a horizon, a discount, or both")
        if horizon is not None:
            horizon = checks.integer(
                "horizon", horizon, high=MAX_ENTRIES // len(self.samples.rewards)
            )
        discount = checks.number(
            "discount", 1 if discount is None else discount, "[0, 1]" if horizon else "[0, 1)"
        )
        tol = checks.number("tol", tol, "[0, inf)")
        return _solve(self, horizon, discount, tol, checks.integer("max_iter", max_iter))


def fit_kbrl(
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    *,
    num_actions: int,
    bandwidth: Scalar,
    beta: Scalar = 0.0,
    terminals: ArrayLike | None = None,
    metric: Callable[..., Any] | None = None,
    profile: Callable[..., Any] | None = None,
) -> Model:
    """Fit KBRL's model. A sweep of it costs N², for N samples. Datasets and numbers can be vmapped.

    Args:
        states, actions, rewards, next_states: [N, d], [N], [N] and [N, d], in any units.
        num_actions: actions are the integers from 0 to `num_actions − 1`.
        bandwidth: σ in the weights g(dist/σ).
        beta: added to the sum of weights. It shrinks values to 0 where there is little data.
        terminals: [N], true where nothing follows the transition.
        metric: `metric(x, y)`; Euclidean by default.
        profile: g, which must not be negative; exp(−z²/2) by default.
    """
    transitions = states, actions, rewards, next_states, terminals
    samples = _samples(transitions, num_actions, bandwidth, metric, profile, beta)
    _check_size(len(samples.rewards), samples, "use fit_kbsf, or fewer samples")
    return _fit(samples, None, None)


def fit_kbsf(
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    *,
    representatives: ArrayLike,
    num_actions: int,
    bandwidth: Scalar,
    spread: Scalar = None,
    terminals: ArrayLike | None = None,
    metric: Callable[..., Any] | None = None,
    profile: Callable[..., Any] | None = None,
) -> Model:
    """Fit KBSF's model (Barreto, Precup and Pineau, 2011), whose cost is linear in the samples.

    Args:
        representatives: [m, d], the states on which it plans.
        spread: the bandwidth with which a next state is shared among the representatives. It is
            `bandwidth` by default. The other arguments are those of `fit_kbrl`.
    """
    transitions = states, actions, rewards, next_states, terminals
    samples = _samples(transitions, num_actions, bandwidth, metric, profile)
    points, valid = _finite("representatives", representatives)
    if points.ndim != 2 or points.size == 0 or points.shape[1] != samples.states.shape[1]:
        raise ValueError(
            f"representatives must have shape [m, {samples.states.shape[1]}], got {points.shape}"
        )
    _check_size(len(points), samples, "use fewer representatives or samples")
    spread = checks.number("spread", bandwidth if spread is None else spread, "(0, inf)")
    return _fit(samples, points, checks.nan_unless(valid, spread))


@compiled()
def _fit(samples: Samples, representatives: jax.Array | None, spread: Scalar) -> Model:
    if representatives is None:
        return Model(samples, samples.shares(samples.next_states), None)
    similarity = samples.similarity._replace(bandwidth=spread)
    logs = similarity.log_weights(similarity.distances(samples.next_states, representatives))
    return Model(samples, samples.shares(representatives), _normalised(logs, 0.0))


@compiled("horizon")
def _solve(
    model: Model, horizon: int | None, discount: Scalar, tol: Scalar, max_iter: Scalar
) -> Solution:
    samples = model.samples
    # If no weight is lost, a constant in the rewards changes no choice, and uses up digits.
    is_closed = (samples.beta == 0) & (samples.continues == 1).all()
    offset = jnp.where(is_closed, jnp.clip(0, samples.rewards.min(), samples.rewards.max()), 0)
    rewards = samples.rewards - offset

    def targets(values: jax.Array) -> jax.Array:
        """[N], from the values at the anchors."""
        if model.spread is not None:
            values = jnp.matmul(model.spread, values, precision="highest")
        return rewards + discount * samples.continues * values

    def backup(values: jax.Array) -> jax.Array:
        return samples.average(model.gather, targets(values)).max(axis=1)

    nothing = jnp.zeros(len(model.gather), jnp.float32)
    if horizon is None:
        values, converged = discounted(backup, nothing, discount, tol, max_iter)
        found = jnp.where(jnp.isnan(tol), math.nan, targets(values))
        return Solution(samples, found, converged & ~jnp.isnan(tol), offset / (1 - discount))

    def stage(later: tuple[jax.Array, jax.Array], _: jax.Array) -> tuple[Any, Any]:
        values, level = later[0], offset + discount * later[1]
        return (backup(values), level), (targets(values), level)

    stages, levels = backward_induction(stage, (nothing, jnp.float32(0)), horizon)
    return Solution(samples, stages, jnp.isfinite(stages).all(), levels)


@compiled()
def _q(samples: Samples, targets: jax.Array, x: jax.Array) -> jax.Array:
    return samples.average(samples.shares(x), targets)


def _normalised(logs: jax.Array, beta: Scalar) -> jax.Array:
    """w/(β + Σw) along the last axis, from log w. It is 0 where that would be 0/0."""
    top = jnp.maximum(logs.max(axis=-1, keepdims=True), jnp.log(beta))
    top = jnp.where(top == -math.inf, 0, top)
    weights = jnp.exp(logs - top)
    return weights / jnp.maximum(
        weights.sum(axis=-1, keepdims=True) + jnp.exp(jnp.log(beta) - top), 1
    )


def _samples(
    transitions: tuple[Any, ...],
    num_actions: int,
    bandwidth: Scalar,
    metric: Any,
    profile: Any,
    beta: Scalar = 0.0,
) -> Samples:
    states, actions, rewards, next_states, terminals = transitions
    num_actions = checks.integer("num_actions", num_actions, high=256)
    states, valid = _finite("states", states)
    if states.ndim != 2 or states.size == 0:
        raise ValueError(f"states must have shape [N, d] with N, d ≥ 1, got {states.shape}")
    each = (len(states),)
    (actions, rewards, next_states, ends), are_finite = zip(
        _finite("actions", actions, each),
        _finite("rewards", rewards, each),
        _finite("next_states", next_states, states.shape),
        _finite("terminals", np.zeros(each) if terminals is None else terminals, each),
        strict=True,
    )
    valid = functools.reduce(operator.and_, are_finite, valid) & checks.require(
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


def _finite(name: str, value: Any, shape: tuple[int, ...] | None = None) -> tuple[Any, Any]:
    """The array, and whether it is finite."""
    x = checks.array(name, value)
    if shape is not None and x.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match states, got {x.shape}")
    return x, checks.require(abs(x) < np.inf, lambda i=0, *_: f"{name}[{i}] is NaN or infinite")


def _check_size(anchors: int, samples: Samples, remedy: str) -> None:
    size = 4 * anchors * len(samples.rewards)
    checks.memory(size, "the matrix of weights", remedy, 4 * MAX_ENTRIES)
