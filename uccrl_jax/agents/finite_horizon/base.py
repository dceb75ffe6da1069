"""The base of the finite-horizon learners: a model on finitely many places, planned with a bonus.

Places are a grid's cells or a kernel's representatives. Steps are only logged as they are taken.
Each plan folds the last episode into the model, which all stages share.
"""

from typing import Generic, NamedTuple, TypeVar, cast

import chex
import jax
import jax.numpy as jnp

from uccrl_jax.agents.base import Transition, scale_note
from uccrl_jax.agents.planning_agent import PlanningAgent, PlanSummary
from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import uniforms
from uccrl_jax.core.sums import Compensated
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.successor_counts import SuccessorCounts
from uccrl_jax.planning.dynamic_programming import backward_induction
from uccrl_jax.planning.value_iteration import greedy

NEGLIGIBLE = 1e-6
"""Smaller weights count as 0, which keeps the model sparse. A sample weighs 1 where it is."""


Places = TypeVar("Places")


def horizon_of(spec: Spec) -> int:
    assert spec.horizon is not None, "the engine refuses other problems for these learners"
    return spec.horizon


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


class Memory(NamedTuple, Generic[Places]):
    stage: jax.Array  # [] int32, from 0; it is H when a plan is due
    places: Places
    model: Model
    log: Logged  # [H]
    table: jax.Array  # Q [H, A, M]; or V [H + 1, M] in the greedy form
    optimism: jax.Array  # [], 1 or 0: whether there is a bonus


class EpisodicAgent(PlanningAgent[Memory[Places], None], Generic[Places], kw_only=True):
    """A learner for finite horizons.

    Subclasses say where a state is, what its samples count for, and the bonus.
    """

    is_episodic = True
    draws_only_for_ties = True

    scale: Scalar = fields.number(default=1.0, within="[0, inf)")
    as_published: bool = fields.flag()

    def capacity(self, spec: Spec) -> int:
        """Return M, the most places that there can be."""
        raise NotImplementedError

    def init_places(self, spec: Spec) -> Places:
        return cast(Places, None)

    def count(self, spec: Spec, places: Places) -> int | jax.Array:
        """Return how many places are in use: the first ones."""
        return self.capacity(spec)

    def locate(self, spec: Spec, places: Places, obs: jax.Array) -> jax.Array:
        """Return the index of the place of a scaled state."""
        raise NotImplementedError

    def settle(self, spec: Spec, places: Places, obs: jax.Array) -> tuple[Places, jax.Array]:
        """Like `locate`, but it may add a place."""
        return places, self.locate(spec, places, obs)

    def similarities(self, spec: Spec, places: Places, sources: jax.Array) -> jax.Array:
        """Return [H, M]: what samples from these places [H] weigh at every place."""
        raise NotImplementedError

    def estimate(self, weight: jax.Array, total: jax.Array, values: jax.Array) -> jax.Array:
        """Return r̂ + P̂V, from the weights and the weighted totals of r + V."""
        raise NotImplementedError

    def bonus(self, weight: jax.Array, most: jax.Array) -> jax.Array:
        """Return the bonus, where `most` bounds the value that is still to come."""
        raise NotImplementedError

    @property
    def is_greedy(self) -> bool:
        """Whether it backs up only where it stands, and never plans in full."""
        raise NotImplementedError

    @property
    def decay(self) -> Scalar | None:
        """η, the factor by which old samples fade with each episode, or None."""
        return None

    def notes(self) -> list[str]:
        return ["as published"] * self.as_published + scale_note("bonus", self.scale)

    def perceive(self, spec: Spec, memory: Memory[Places], obs: jax.Array) -> jax.Array:
        return spec.states.rescale(obs)

    def init(self, spec: Spec, key: chex.PRNGKey) -> Memory[Places]:
        pairs, horizon = (spec.num_actions, self.capacity(spec)), horizon_of(spec)
        model = Model(
            Compensated.zeros(pairs),
            Compensated.zeros(pairs),
            SuccessorCounts.empty(self.capacity(spec), pairs[0]),
        )
        empty = jnp.zeros(horizon, jnp.int32)
        log = Logged(empty, empty, empty.astype(jnp.float32), empty, empty)
        table = jnp.zeros((horizon, *pairs), jnp.float32)
        if self.is_greedy:
            most = jnp.append(self._most(spec, jnp.arange(horizon)), jnp.float32(0))
            table = jnp.broadcast_to(most[:, None], (horizon + 1, self.capacity(spec)))
        return Memory(jnp.int32(horizon), self.init_places(spec), model, log, table, jnp.float32(1))

    def due(self, spec: Spec, memory: Memory[Places], obs: jax.Array, t: jax.Array) -> jax.Array:
        return memory.stage == horizon_of(spec)

    def plan(
        self, spec: Spec, memory: Memory[Places], stats: None, t: jax.Array, key: chex.PRNGKey
    ) -> tuple[Memory[Places], None, PlanSummary]:
        memory = self._fold(spec, memory)._replace(stage=jnp.int32(0))
        if not self.is_greedy:
            memory = memory._replace(table=self._induction(spec, memory))
        witness = memory.model.weight.value.max() + memory.table[0].max()
        return memory, None, PlanSummary.exact(witness)

    def act(
        self, spec: Spec, memory: Memory[Places], obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        q = self._q(spec, memory, self.locate(spec, memory.places, obs), t % horizon_of(spec))
        return greedy(q, None if self.as_published else jnp.stack(uniforms(key, len(q))))

    def update(self, spec: Spec, memory: Memory[Places], transition: Transition) -> Memory[Places]:
        table, stage = memory.table, memory.stage
        places, source = self.settle(spec, memory.places, transition.seen)
        if self.is_greedy:
            best = self._q(spec, memory, source, stage).max()
            table = table.at[stage, source].min(best)
        places, arrival = self.settle(spec, places, transition.next_obs)
        in_use = cast(jax.Array, self.count(spec, places))
        entry = Logged(source, transition.action, transition.reward, arrival, in_use)
        log = jax.tree.map(lambda column, x: column.at[stage].set(x), memory.log, entry)
        return memory._replace(stage=stage + 1, places=places, log=log, table=table)

    def exploit(
        self, spec: Spec, memory: Memory[Places], stats: None, t: jax.Array
    ) -> Memory[Places]:
        memory = self._fold(spec, memory)._replace(optimism=jnp.float32(0))
        q = self._induction(spec, memory)
        return memory._replace(
            table=jnp.pad(q.max(axis=1), ((0, 1), (0, 0))) if self.is_greedy else q
        )

    def _fold(self, spec: Spec, memory: Memory[Places]) -> Memory[Places]:
        """Add the log to the model, and empty it."""
        model, log = memory.model, memory.log
        if (decay := self.decay) is not None:
            weight, reward = jax.tree.map(lambda x: decay * x, model[:2])
            model = Model(weight, reward, model.arrivals.scaled(jnp.asarray(decay)))
        existed = jnp.arange(self.capacity(spec), dtype=jnp.int32)[None] < log.places[:, None]
        weights = self.similarities(spec, memory.places, log.source)
        weights = jnp.where(existed & ~(weights < NEGLIGIBLE), weights, 0)  # NaN is kept
        taken = jax.nn.one_hot(log.action, spec.num_actions, dtype=jnp.float32, axis=0)

        model = Model(
            weight=model.weight.add(jnp.matmul(taken, weights, precision="highest")),
            reward=model.reward.add(
                jnp.matmul(taken * log.reward[None], weights, precision="highest")
            ),
            arrivals=model.arrivals.add(log.action, log.arrival, weights),
        )
        return memory._replace(model=model, log=log._replace(places=jnp.zeros_like(log.places)))

    def _induction(self, spec: Spec, memory: Memory[Places]) -> jax.Array:
        """Q [H, A, M], which is 0 at the places not yet in use."""
        model, totals = memory.model, memory.model.arrivals.totals()
        size = self.capacity(spec)
        in_use = jnp.arange(size, dtype=jnp.int32)[None] < self.count(spec, memory.places)

        def backup(values: jax.Array, stage: jax.Array) -> tuple[jax.Array, jax.Array]:
            total = model.reward.value + totals(values)
            q = jnp.where(
                in_use, self._optimistic(spec, memory, model.weight.value, total, values, stage), 0
            )
            return jnp.minimum(q.max(axis=0), self._most(spec, stage)), q

        return backward_induction(backup, jnp.zeros(size, jnp.float32), horizon_of(spec))

    def _q(
        self, spec: Spec, memory: Memory[Places], place: jax.Array, stage: jax.Array
    ) -> jax.Array:
        """[A]. The greedy form backs up here and now."""
        if not self.is_greedy:
            return memory.table[stage, :, place]
        model, values = memory.model, memory.table[stage + 1]
        total = model.reward.value[:, place] + model.arrivals.total_from(place, values)
        return self._optimistic(spec, memory, model.weight.value[:, place], total, values, stage)

    def _optimistic(
        self,
        spec: Spec,
        memory: Memory[Places],
        weight: jax.Array,
        total: jax.Array,
        values: jax.Array,
        stage: jax.Array,
    ) -> jax.Array:
        bonus = self.bonus(weight, self._most(spec, stage))
        return self.estimate(weight, total, values) + memory.optimism * bonus

    def _most(self, spec: Spec, stage: jax.Array) -> jax.Array:
        """H − h + 1 at stage h ≥ 1. The authors' code has H throughout, which learns slowly."""
        return (horizon_of(spec) - (0 * stage if self.as_published else stage)).astype(jnp.float32)
