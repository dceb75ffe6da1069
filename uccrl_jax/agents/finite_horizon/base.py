"""What the finite-horizon learners share: a model on a finite set of places, planned with a bonus.

Places are a grid's cells or a kernel's representatives. Steps are only logged as they are taken.
Each plan folds the last episode into the model, which all stages share.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from uccrl_jax.agents.base import Agent, Learner, PlanSummary, Transition, scale_note
from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Scalar, static
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.sums import Compensated
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.successor_counts import SuccessorCounts
from uccrl_jax.planning.dynamic_programming import backward_induction
from uccrl_jax.planning.value_iteration import greedy

NEGLIGIBLE = 1e-6
"""Smaller weights count as 0, which keeps the model sparse. A sample weighs 1 where it is."""


class EpisodicAgent(Agent, kw_only=True):
    """Settings of a learner for finite horizons."""

    is_episodic = True

    scale: Scalar = 1.0
    as_published: bool = static(default=False)

    def __post_init__(self) -> None:
        self._set(
            scale=checks.number("scale", self.scale, "[0, inf)"),
            as_published=checks.flag("as_published", self.as_published),
        )

    def notes(self) -> list[str]:
        return ["as published"] * self.as_published + scale_note("bonus", self.scale)


def check_model_size(places: int, spec: Spec, setting: str) -> None:
    entries = places * (
        2 * places * (spec.num_actions + 1) + spec.num_actions * (spec.horizon or 0)
    )
    checks.memory(
        4 * entries,
        f"a model on {places:,} states with {spec.num_actions} actions",
        f"lower {setting}",
    )


class Model(NamedTuple):
    """Sums over the samples, weighted by their similarity to each of M places."""

    weight: Compensated  # [A, M]
    reward: Compensated  # [A, M]
    arrivals: SuccessorCounts


class Logged(NamedTuple):
    source: jax.Array  # int32
    action: jax.Array  # int32
    reward: jax.Array
    arrival: jax.Array  # int32
    places: jax.Array  # int32, how many there were; 0 marks an empty entry


class Live(NamedTuple):
    stage: jax.Array  # [] int32, from 0; it is H when a plan is due
    places: Any
    model: Model
    log: Logged  # [H]
    table: jax.Array  # Q [H, A, M]; or V [H + 1, M] in the greedy form
    optimism: jax.Array  # [], 1 or 0: whether there is a bonus


@dataclasses.dataclass(frozen=True)
class EpisodicLearner(Learner):
    """Subclasses say where a state is, what its samples count for, and the bonus."""

    agent: Any
    spec: Spec
    size: int  # M
    forgetting: Scalar  # η, or None

    def init_places(self) -> Any:
        return None

    def count(self, places: Any) -> Scalar:
        """How many places are in use: the first ones."""
        return self.size

    def locate(self, places: Any, obs: jax.Array) -> jax.Array:
        raise NotImplementedError

    def settle(self, places: Any, obs: jax.Array) -> tuple[Any, jax.Array]:
        """Like `locate`, but it may add a place."""
        return places, self.locate(places, obs)

    def similarities(self, places: Any, sources: jax.Array) -> jax.Array:
        """[H, M]: what samples from these places [H] weigh at every place."""
        raise NotImplementedError

    def estimate(self, weight: jax.Array, total: jax.Array, values: jax.Array) -> jax.Array:
        """r̂ + P̂V, from the weights and the weighted totals of r + V."""
        raise NotImplementedError

    def bonus(self, weight: jax.Array, most: jax.Array) -> jax.Array:
        """`most` bounds the value that is still to come."""
        raise NotImplementedError

    @property
    def horizon(self) -> int:
        assert self.spec.horizon is not None
        return self.spec.horizon

    @property
    def is_greedy(self) -> bool:
        return self.agent.form == "greedy"

    def init(self, key: jax.Array) -> tuple[Live, None]:
        pairs, horizon = (self.spec.num_actions, self.size), self.horizon
        model = Model(
            Compensated.zeros(pairs),
            Compensated.zeros(pairs),
            SuccessorCounts.empty(self.size, pairs[0]),
        )
        empty = jnp.zeros(horizon, jnp.int32)
        log = Logged(empty, empty, empty.astype(jnp.float32), empty, empty)
        table = jnp.zeros((horizon, *pairs), jnp.float32)
        if self.is_greedy:
            most = jnp.append(self._most(jnp.arange(horizon)), jnp.float32(0))
            table = jnp.broadcast_to(most[:, None], (horizon + 1, self.size))
        return Live(jnp.int32(horizon), self.init_places(), model, log, table, jnp.float32(1)), None

    def due(self, live: Live, seen: jax.Array, t: jax.Array) -> jax.Array:
        return live.stage == self.horizon

    def plan(
        self, live: Live, stats: None, t: jax.Array, key: jax.Array
    ) -> tuple[Live, None, PlanSummary]:
        live = self._fold(live)._replace(stage=jnp.int32(0))
        if not self.is_greedy:
            live = live._replace(table=self._induction(live))
        return live, None, PlanSummary.exact(live.model.weight.value.max() + live.table[0].max())

    def act(self, live: Live, seen: jax.Array, t: jax.Array, key: jax.Array) -> jax.Array:
        q = self._q(live, self.locate(live.places, seen), t % self.horizon)
        return greedy(q, None if self.agent.as_published else jnp.stack(uniforms(key, len(q))))

    def track(self, live: Live, transition: Transition) -> Live:
        table, stage = live.table, live.stage
        places, source = self.settle(live.places, transition.seen)
        if self.is_greedy:
            best = self._q(live, source, stage).max()
            table = table.at[stage, source].min(best)
        places, arrival = self.settle(places, transition.next_obs)
        entry = Logged(source, transition.action, transition.reward, arrival, self.count(places))
        log = jax.tree.map(lambda column, x: column.at[stage].set(x), live.log, entry)
        return live._replace(stage=stage + 1, places=places, log=log, table=table)

    def exploit(self, live: Live, stats: None, t: jax.Array) -> Live:
        live = self._fold(live)._replace(optimism=jnp.float32(0))
        q = self._induction(live)
        return live._replace(
            table=jnp.pad(q.max(axis=1), ((0, 1), (0, 0))) if self.is_greedy else q
        )

    def _fold(self, live: Live) -> Live:
        """Add the log to the model, and empty it."""
        model, log = live.model, live.log
        if self.forgetting is not None:
            weight, reward = jax.tree.map(lambda x: self.forgetting * x, model[:2])
            model = Model(weight, reward, model.arrivals.scaled(self.forgetting))
        existed = jnp.arange(self.size, dtype=jnp.int32)[None] < log.places[:, None]
        weights = self.similarities(live.places, log.source)
        weights = jnp.where(existed & ~(weights < NEGLIGIBLE), weights, 0)  # NaN is kept
        taken = jax.nn.one_hot(log.action, self.spec.num_actions, dtype=jnp.float32, axis=0)

        model = Model(
            weight=model.weight.add(jnp.matmul(taken, weights, precision="highest")),
            reward=model.reward.add(
                jnp.matmul(taken * log.reward[None], weights, precision="highest")
            ),
            arrivals=model.arrivals.add(log.action, log.arrival, weights),
        )
        return live._replace(model=model, log=log._replace(places=jnp.zeros_like(log.places)))

    def _induction(self, live: Live) -> jax.Array:
        """Q [H, A, M], which is 0 at the places not yet in use."""
        model, totals = live.model, live.model.arrivals.totals()
        in_use = jnp.arange(self.size, dtype=jnp.int32)[None] < self.count(live.places)

        def backup(values: jax.Array, stage: jax.Array) -> tuple[jax.Array, jax.Array]:
            total = model.reward.value + totals(values)
            q = jnp.where(
                in_use, self._optimistic(live, model.weight.value, total, values, stage), 0
            )
            return jnp.minimum(q.max(axis=0), self._most(stage)), q

        return backward_induction(backup, jnp.zeros(self.size, jnp.float32), self.horizon)

    def _q(self, live: Live, place: jax.Array, stage: jax.Array) -> jax.Array:
        """[A]. The greedy form backs up here and now."""
        if not self.is_greedy:
            return live.table[stage, :, place]
        model, values = live.model, live.table[stage + 1]
        total = model.reward.value[:, place] + model.arrivals.total_from(place, values)
        return self._optimistic(live, model.weight.value[:, place], total, values, stage)

    def _optimistic(
        self, live: Live, weight: jax.Array, total: jax.Array, values: jax.Array, stage: jax.Array
    ) -> jax.Array:
        bonus = self.bonus(weight, self._most(stage))
        return self.estimate(weight, total, values) + live.optimism * bonus

    def _most(self, stage: jax.Array) -> jax.Array:
        """H − h + 1 at stage h ≥ 1. The authors' code has H throughout, which learns slowly."""
        return (self.horizon - (0 * stage if self.agent.as_published else stage)).astype(
            jnp.float32
        )
