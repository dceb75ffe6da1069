"""The base of the finite-horizon learners: a model on finitely many places, planned with a bonus.

Places are a grid's cells or a kernel's representatives. Steps are only logged as they are taken.
Each plan folds the log into the model, which all stages share.
"""

import functools
import math
from typing import Generic, NamedTuple, TypeVar, cast

import chex
import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.agents.base import Transition, scale_note
from uccrl_jax.agents.finite_horizon.growth import Visits
from uccrl_jax.agents.finite_horizon.model import Logged, Model
from uccrl_jax.agents.grid_agent import GridAgent, net_points
from uccrl_jax.agents.learned import Learned, in_reward_units
from uccrl_jax.agents.planning_agent import PlanningAgent, PlanSummary
from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import uniform_table, uniforms
from uccrl_jax.envs.actions import ActionGrid
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.successor_counts import Totals
from uccrl_jax.planning.dynamic_programming import backward_induction
from uccrl_jax.planning.value_iteration import greedy

NEGLIGIBLE = 1e-6
"""Smaller weights count as 0, which keeps the model sparse. A sample weighs 1 where it is."""

LOGGED_STEPS = 128
"""A learner that may skip plans logs as many episodes as fit in so many steps, and at least one."""

Places = TypeVar("Places")


def horizon_of(spec: Spec) -> int:
    assert spec.horizon is not None, "the engine refuses other problems for these learners"
    return spec.horizon


def stage_at(spec: Spec, t: jax.Array) -> jax.Array:
    """The stage of step t. It is unsigned, so that an index needs the fewest checks."""
    return jnp.asarray(t).astype(jnp.uint32) % horizon_of(spec)


def most_return(spec: Spec, stage: jax.Array, as_published: bool = False) -> jax.Array:
    """The most return left after h steps, H − h. The authors' codes use H, which learns slowly."""
    return (horizon_of(spec) - (0 * stage if as_published else stage)).astype(jnp.float32)


def priorities(spec: Spec, key: chex.PRNGKey) -> jax.Array:
    """[A] draws that break ties. A grid has too many actions to write out a hash for each."""
    if isinstance(spec.actions, ActionGrid):
        return uniform_table(key, (spec.num_actions,))
    return jnp.stack(uniforms(key, spec.num_actions))


def check_model_size(places: int, spec: Spec, setting: str) -> None:
    entries = places * (
        2 * places * (spec.num_actions + 1) + spec.num_actions * (spec.horizon or 0)
    )
    checks.memory(
        4 * entries,
        f"a model on {places:,} states with {spec.num_actions} actions",
        f"lower {setting}",
    )


class Memory(NamedTuple, Generic[Places]):
    stage: jax.Array  # [] int32, the steps in the log
    places: Places
    model: Model
    log: Logged  # [H], or a multiple of H
    table: jax.Array  # Q [H, A, M]; or V [H + 1, M] in the greedy form
    optimism: jax.Array  # [], 1 or 0: whether there is a bonus
    visits: Visits | None  # None if it plans every episode


class EpisodicAgent(
    PlanningAgent[Memory[Places], None], GridAgent[Memory[Places]], Generic[Places], kw_only=True
):
    """The base of `UCBVI` and `KernelUCBVI`.

    A subclass gives the place of a state, the weights of its samples at each place, and the bonus.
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

    def locate_or_add(self, spec: Spec, places: Places, obs: jax.Array) -> tuple[Places, jax.Array]:
        """Like `locate`, but it may add a place."""
        return places, self.locate(spec, places, obs)

    def similarities(self, spec: Spec, places: Places, sources: jax.Array) -> jax.Array:
        """Return [H, M]: what samples from these places [H] weigh at every place."""
        raise NotImplementedError

    def pooled(self, spec: Spec, sums: jax.Array) -> jax.Array:
        """Return sums [A, ...] over each action's own samples, with what other actions lend it."""
        return sums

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

    @property
    def growth_per_plan(self) -> float:
        """The fraction by which some pair's visits must grow for a plan. At 0, none need to."""
        return 0.0

    def action_cells_for(self, spec: Spec, steps: int, axes: int) -> int:
        return net_points(spec, steps, axes)

    def most_episodes_per_plan(self, spec: Spec) -> int:
        """Return the episodes that the log holds. `plan` empties a full log, but may keep its Q."""
        return max(1, LOGGED_STEPS // horizon_of(spec)) if self.growth_per_plan else 1

    def notes(self) -> list[str]:
        return ["as published"] * self.as_published + scale_note("bonus", self.scale)

    def perceive(self, spec: Spec, memory: Memory[Places], obs: jax.Array) -> jax.Array:
        return spec.states.rescale(obs)

    def init(self, spec: Spec, key: chex.PRNGKey) -> Memory[Places]:
        pairs, horizon = (spec.num_actions, self.capacity(spec)), horizon_of(spec)
        model, log = Model.empty(*pairs), Logged.empty(horizon * self.most_episodes_per_plan(spec))
        table = jnp.zeros((horizon, *pairs), jnp.float32)
        if self.is_greedy:
            most = jnp.append(self._most(spec, jnp.arange(horizon)), jnp.float32(0))
            table = jnp.broadcast_to(most[:, None], (horizon + 1, self.capacity(spec)))
        stage, places = jnp.int32(len(log.source)), self.init_places(spec)
        visits = Visits.none(pairs) if self.growth_per_plan else None
        return Memory(stage, places, model, log, table, jnp.float32(1), visits)

    def due(self, spec: Spec, memory: Memory[Places], obs: jax.Array, t: jax.Array) -> jax.Array:
        is_full = memory.stage == len(memory.log.source)
        if memory.visits is None:
            return is_full
        return is_full | (memory.visits.has_grown & (memory.stage % horizon_of(spec) == 0))

    def plan(
        self, spec: Spec, memory: Memory[Places], stats: None, t: jax.Array, key: chex.PRNGKey
    ) -> tuple[Memory[Places], None, PlanSummary]:
        memory = self.flush(spec, memory)
        if (visits := memory.visits) is not None:
            table = lax.cond(
                visits.has_grown, lambda: self._induction(spec, memory), lambda: memory.table
            )
            memory = memory._replace(table=table, visits=visits.after_plan(visits.has_grown))
        elif not self.is_greedy:
            memory = memory._replace(table=self._induction(spec, memory))
        return memory, None, _summary(memory)

    def plan_where(
        self,
        needed: jax.Array,
        spec: Spec,
        memory: Memory[Places],
        stats: None,
        t: jax.Array,
        key: chex.PRNGKey,
    ) -> tuple[Memory[Places], None, PlanSummary]:
        memory = self._fold(spec, memory, needed)._replace(stage=jnp.where(needed, 0, memory.stage))
        if (visits := memory.visits) is not None:
            needed &= visits.has_grown
            memory = memory._replace(visits=visits.after_plan(needed))
        if not self.is_greedy:
            induction = functools.partial(self._induction, spec, memory)
            table = memory.model.arrivals.with_totals(needed, induction, memory.table)
            memory = memory._replace(table=table)
        return memory, None, _summary(memory)

    def flush(self, spec: Spec, memory: Memory[Places]) -> Memory[Places]:
        return self._fold(spec, memory)._replace(stage=jnp.int32(0))

    def act(
        self, spec: Spec, memory: Memory[Places], obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        q = self._q(spec, memory, self.locate(spec, memory.places, obs), t % horizon_of(spec))
        return greedy(q, None if self.as_published else priorities(spec, key))

    def update(self, spec: Spec, memory: Memory[Places], transition: Transition) -> Memory[Places]:
        table, stage = memory.table, memory.stage
        places, source = self.locate_or_add(spec, memory.places, transition.seen)
        if self.is_greedy:
            best = self._q(spec, memory, source, stage).max()
            table = table.at[stage, source].min(best)
        places, arrival = self.locate_or_add(spec, places, transition.next_obs)
        in_use = cast(jax.Array, self.count(spec, places))
        entry = Logged(source, transition.action, transition.reward, arrival, in_use)
        log = jax.tree.map(lambda column, x: column.at[stage].set(x), memory.log, entry)
        if (visits := memory.visits) is not None:
            visits = visits.add(transition.action, source, self.growth_per_plan)
        return memory._replace(stage=stage + 1, places=places, log=log, table=table, visits=visits)

    def exploit(
        self, spec: Spec, memory: Memory[Places], stats: None, t: jax.Array
    ) -> Memory[Places]:
        memory = self._fold(spec, memory)._replace(optimism=jnp.float32(0))
        q = self._induction(spec, memory)
        return memory._replace(
            table=jnp.pad(q.max(axis=1), ((0, 1), (0, 0))) if self.is_greedy else q
        )

    def _where(self, spec: Spec, places: Places) -> Learned:
        """Return the `centres` of the places, and any `edges`, for `learned`."""
        raise NotImplementedError

    def _learned(self, spec: Spec, memory: Memory[Places], stats: object, t: jax.Array) -> Learned:
        memory, stages = self._fold(spec, memory), jnp.arange(horizon_of(spec))[:, None]
        model, left = memory.model, (horizon_of(spec) - stages).astype(jnp.float32)
        weight, paid = (self.pooled(spec, x.value).T for x in (model.weight, model.reward))
        arrivals = self.pooled(spec, model.arrivals.dense().swapaxes(0, 1)).swapaxes(0, 1)
        divisor = jnp.where(weight > 0, weight, 1)
        in_use = jnp.arange(len(weight), dtype=jnp.int32)[None] < self.count(spec, memory.places)
        values, q = memory.table[:-1], None
        if not self.is_greedy:
            q = self._induction(spec, memory).transpose(0, 2, 1)
            values = jnp.minimum(q.max(axis=2), self._most(spec, stages))
            q = jnp.where(in_use[..., None], in_reward_units(spec, q, left[..., None]), math.nan)
        return self._where(spec, memory.places)._replace(
            visits=weight,
            rewards=in_reward_units(spec, paid / divisor, steps=1),
            masses=arrivals / divisor[..., None],
            values=jnp.where(in_use, in_reward_units(spec, values, left), math.nan),
            q=q,
        )

    def _fold(
        self, spec: Spec, memory: Memory[Places], needed: jax.Array | None = None
    ) -> Memory[Places]:
        """Add the log to the model, an episode at a time, and empty it."""
        horizon, room, log = horizon_of(spec), self.most_episodes_per_plan(spec), memory.log
        add = functools.partial(self._with_episode, spec, memory.places)
        if room == 1:
            return memory._replace(model=add(memory.model, log, needed), log=log.emptied(needed))
        logged = -(-memory.stage // horizon)

        def add_episode(i: jax.Array, model: Model) -> Model:
            steps = jax.tree.map(lambda column: column.reshape(room, horizon)[i], log)
            return add(model, steps, None if needed is None else needed & (i < logged))

        model = lax.fori_loop(0, logged if needed is None else room, add_episode, memory.model)
        return memory._replace(model=model, log=log.emptied(needed))

    def _with_episode(
        self, spec: Spec, places: Places, model: Model, steps: Logged, needed: jax.Array | None
    ) -> Model:
        if self.decay is not None:
            model = model.faded(self.decay, needed)
        existed = jnp.arange(self.capacity(spec), dtype=jnp.int32)[None] < steps.places[:, None]
        weights = self.similarities(spec, places, steps.source)
        weights = jnp.where(existed & ~(weights < NEGLIGIBLE), weights, 0)  # NaN is kept
        return model.add(steps, weights, needed)

    def _induction(
        self, spec: Spec, memory: Memory[Places], totals: Totals | None = None
    ) -> jax.Array:
        """Q [H, A, M], by the model's own `totals` unless others are given.

        It is 0 at the places not yet in use. So at one that is added before the next plan all
        actions tie, as they do with the bonus of pairs that were never played.
        """
        model, size = memory.model, self.capacity(spec)
        totals = totals or model.arrivals.totals()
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
        """Q [A] at one place and stage. The greedy form works it out from the model."""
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
        weight, total = self.pooled(spec, weight), self.pooled(spec, total)
        bonus = self.bonus(weight, self._most(spec, stage))
        return self.estimate(weight, total, values) + memory.optimism * bonus

    def _most(self, spec: Spec, stage: jax.Array) -> jax.Array:
        return most_return(spec, stage, self.as_published)


def _summary(memory: Memory[Places]) -> PlanSummary:
    """A summary that is NaN if the model or the plan is."""
    return PlanSummary.exact(memory.model.weight.value.max() + memory.table[0].max())
