"""Calling a learner's methods, which may be a user's, and checking what they return."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Agent, Memory, Seen, Transition
from uccrl_jax.agents.planning_agent import ConfidenceSet, PlanningAgent, PlanSummary, Statistics
from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Tree
from uccrl_jax.core.random import fixed_key
from uccrl_jax.envs.actions import ActionGrid
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid


@dataclasses.dataclass(frozen=True)
class Learner:
    """A prepared `Agent` with its problem's spec. One that does not plan is never due.

    Actions come and go as the problem has them, even if the learner plays a grid on its box.
    """

    agent: Agent
    spec: Spec

    @classmethod
    def of(cls, resolved: Agent, spec: Spec) -> Self:
        return cls(resolved.prepare(resolved._view(spec)), spec)

    @property
    def view(self) -> Spec:
        """The spec that the agent's methods get."""
        return self.agent._view(self.spec)

    def action(self, choice: jax.Array) -> jax.Array:
        """The problem's action, for what the agent chose."""
        grid = self.view.actions
        return grid.point(choice) if isinstance(grid, ActionGrid) else choice

    @property
    def plans(self) -> bool:
        return isinstance(self.agent, PlanningAgent)

    @property
    def planner(self) -> PlanningAgent:
        if not isinstance(self.agent, PlanningAgent):
            raise ValueError(
                f"{type(self.agent).__name__} has no confidence_set, which diagnostics and "
                "`plot_density` need: only a PlanningAgent can have one"
            )
        return self.agent

    @property
    def most_episodes_per_plan(self) -> int | None:
        return self.planner.most_episodes_per_plan(self.view) if self.plans else None

    @property
    def plans_begin_episodes(self) -> bool:
        """Whether counting its plans counts the episodes."""
        return self.spec.horizon is None or self.most_episodes_per_plan == 1

    @property
    def masks_plans(self) -> bool:
        """Whether the class that defines the agent's `plan` defines `plan_where` too."""
        return "plan_where" in self._last_to_define("plan")

    @property
    def flushes(self) -> bool:
        """Whether it has a `flush`, and no subclass has replaced the `plan` that it stands for."""
        return self.plans and "flush" in self._last_to_define("plan", "flush")

    def init(self, key: chex.PRNGKey) -> tuple[chex.ArrayTree, chex.ArrayTree | None]:
        with self._tracing("init"):
            memory = _arrays("init", self.agent.init(self.view, key))
        with self._tracing("init_stats"):
            stats = (
                _arrays("init_stats", self.planner.init_stats(self.view)) if self.plans else None
            )
        if any(jax.typeof(x).weak_type for x in jax.tree.leaves((memory, stats))):
            return self._typed_as_updated(memory, stats)
        return memory, stats

    def perceive(self, memory: object, obs: jax.Array) -> Seen:
        with self._reading("perceive", memory):
            return _arrays("perceive", self.agent.perceive(self.view, memory, obs))

    def act(self, memory: object, seen: Seen, t: jax.Array, key: chex.PRNGKey) -> jax.Array:
        with self._reading("act", memory):
            choice = self.agent.act(self.view, memory, seen, t, key)
            return self.action(self.view.actions.checked("act", choice))

    def greedy(self, memory: object, seen: Seen, t: jax.Array, key: chex.PRNGKey) -> jax.Array:
        with self._reading("greedy", memory):
            choice = self.agent.greedy(self.view, memory, seen, t, key)
            return self.action(self.view.actions.checked("greedy", choice))

    def update(self, memory: Memory, transition: Transition) -> Memory:
        return _like("update", self._updated(memory, transition), memory)

    def out_of_room(self, memory: object) -> jax.Array:
        with self._tracing("out_of_room"):
            return _truth_value("out_of_room", self.agent.out_of_room(self.view, memory))

    def due(self, memory: object, seen: Seen, t: jax.Array) -> jax.Array:
        if not self.plans:
            return jnp.array(False)
        with self._reading("due", memory):
            return _truth_value("due", self.planner.due(self.view, memory, seen, t))

    def plan(
        self,
        memory: Memory,
        stats: Statistics,
        t: jax.Array,
        key: chex.PRNGKey,
        needed: jax.Array | None = None,
    ) -> tuple[Memory, Statistics, PlanSummary]:
        """Make a plan. Only a learner that `masks_plans` may be given `needed`."""
        returned = self._planned(memory, stats, t, key, needed)
        with checks.returned("plan must summarise itself in single numbers", returned[2]):
            chex.assert_rank(list(returned[2]), 0)
        kinds = jnp.float32, jnp.float32, jnp.float32, jnp.int32, bool
        summary = PlanSummary(*map(jnp.asarray, returned[2], kinds))
        return _like("plan", returned[0], memory), _like("plan", returned[1], stats), summary

    def flush(self, memory: Memory) -> Memory:
        with self._tracing("flush"):
            return _like("flush", self.planner.flush(self.view, _copy(memory)), memory)

    def absorb(self, stats: Statistics, transitions: Transition, valid: jax.Array) -> Statistics:
        if not self.plans:
            return stats
        return _like("absorb", self._absorbed(stats, transitions, valid), stats)

    def exploit(self, memory: Memory, stats: object, t: jax.Array) -> Memory:
        if not self.plans:
            return memory
        with self._tracing("exploit"):
            return _like("exploit", self.planner.exploit(self.view, memory, stats, t), memory)

    def partition(self) -> Grid:
        return self.planner.partition(self.view)

    def confidence_set(self, stats: object, t: jax.Array) -> ConfidenceSet:
        with self._tracing("confidence_set"):
            sets = self.planner.confidence_set(self.view, stats, t)
        pairs = size, _ = self.partition().size, self.view.num_actions
        with checks.returned(f"confidence_set must describe {list(pairs)} pairs", sets):
            chex.assert_shape([*sets[:3], sets.transition_radius], pairs)
            chex.assert_shape([sets.masses, sets.stands_for], [(*pairs, size), (size,)])
        return sets

    def some_transition(self, memory: object) -> Transition:
        """A scaled transition, for its shapes and types."""
        obs, no = jnp.zeros(self.spec.dim, jnp.float32), jnp.array(False)
        seen = self.perceive(memory, self.spec.states.from_unit(obs))
        return Transition(obs, self.spec.actions.blank(), obs[0], obs, jnp.int32(0), no, no, seen)

    def _last_to_define(self, *methods: str) -> set[str]:
        """All the names in the most derived of its classes that defines one of these."""
        names = (set(vars(base)) for base in type(self.agent).__mro__ if base is not PlanningAgent)
        return next((own for own in names if own.intersection(methods)), set())

    def _on_grid(self, steps: Transition) -> Transition:
        """An action off the agent's grid, as in a log, counts as the nearest one on it."""
        grid = self.view.actions
        return (
            steps._replace(action=grid.nearest(steps.action))
            if isinstance(grid, ActionGrid)
            else steps
        )

    def _absorbed(self, stats: Statistics, transitions: Transition, valid: jax.Array) -> Statistics:
        with self._tracing("absorb"):
            return self.planner.absorb(self.view, _copy(stats), self._on_grid(transitions), valid)

    def _planned(
        self,
        memory: Memory,
        stats: Statistics,
        t: jax.Array,
        key: chex.PRNGKey,
        needed: jax.Array | None = None,
    ) -> tuple[Memory, Statistics, PlanSummary]:
        planner = self.planner
        plan = planner.plan if needed is None else functools.partial(planner.plan_where, needed)
        with self._tracing("plan"):
            returned = plan(self.view, _copy(memory), _copy(stats), t, key)
        if type(returned) is not tuple or [*map(type, returned[2:])] != [PlanSummary]:
            raise ValueError("plan must return (memory, stats, PlanSummary(...))")
        return returned

    def _updated(self, memory: Memory, transition: Transition) -> Memory:
        with self._tracing("update"):
            return self.agent.update(self.view, _copy(memory), self._on_grid(transition))

    def _typed_as_updated(self, memory: Memory, stats: Statistics) -> tuple[Memory, Statistics]:
        """A number that `init` wrote as 0 takes the type that learning gives it."""

        def learn(memory: Memory, stats: Statistics) -> tuple[Memory, Statistics]:
            step = self.some_transition(memory)
            _check_structure("update", updated := self._updated(memory, step), memory)
            if not self.plans:
                return updated, stats
            batch, valid = jax.tree.map(lambda x: x[None], (step, ~step.truncated))
            added = self._absorbed(stats, batch, valid)
            _check_structure("absorb", added, stats)
            planned = self._planned(updated, added, step.t, fixed_key())[:2]
            _check_structure("plan", planned, (memory, stats))
            return planned

        def typed(x: jax.Array, later: jax.Array) -> jax.Array:
            return jnp.asarray(x, later.dtype) if jax.typeof(x).weak_type else x

        with jax.numpy_dtype_promotion("standard"):
            return jax.tree.map(typed, (memory, stats), jax.eval_shape(learn, memory, stats))

    @contextlib.contextmanager
    def _reading(self, method: str, memory: object) -> Iterator[None]:
        """Trace a method that returns no memory, so that a change to a dict in it would be lost."""
        before = jax.tree.leaves(memory)
        with self._tracing(method):
            yield
        if [*map(id, before)] != [*map(id, jax.tree.leaves(memory))]:
            raise ValueError(f"{method} changes the memory in place: only `update` can change it")

    @contextlib.contextmanager
    def _tracing(self, method: str) -> Iterator[None]:
        try:
            yield
        except (TypeError, jax.errors.JAXIndexError) as error:
            is_jax = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
            if not is_jax and "Shapes must be" not in str(error):
                raise
            raise TypeError(
                f"JAX cannot trace {type(self.agent).__name__}.{method}: use jax.numpy for NumPy "
                "and math, and jnp.where for `if`. Declare a setting that sets a shape or picks a "
                "branch as static(default=...)"
            ) from error


def _copy(tree: Tree) -> Tree:
    """New containers, since a method may change a dict in place, and the old one may be needed."""
    return jax.tree.map(lambda x: x, tree)


def _arrays(method: str, tree: Tree) -> Tree:
    for leaf in jax.tree.leaves(tree):
        if not isinstance(leaf, int | float | np.ndarray | np.number | np.bool_ | jax.Array):
            raise TypeError(f"{method} must return a pytree of arrays, but it holds {leaf!r}")
    return jax.tree.map(jnp.asarray, tree)


def _like(method: str, new: Tree, old: Tree) -> Tree:
    """`new`, if it has the structure, shapes and types of `old`, as a compiled loop needs."""
    new = _arrays(method, new)
    _check_structure(method, new, old)

    def leaf(path: jax.tree_util.KeyPath, x: jax.Array, was: jax.Array) -> jax.Array:
        is_real, was_real = (jnp.issubdtype(y.dtype, jnp.floating) for y in (x, was))
        if jax.typeof(x).weak_type and (was_real or not is_real):  # a Python number
            x = jnp.asarray(x, was.dtype)
        name = jax.tree_util.keystr(path) or "its array"
        with checks.returned(f"{method} must keep {name} as {checks.outline(was)}", x):
            chex.assert_shape(x, was.shape)
            chex.assert_equal(x.dtype, was.dtype)
        return x

    return jax.tree.map_with_path(leaf, new, old)


def _check_structure(method: str, new: object, old: object) -> None:
    with checks.returned(f"{method} must return a tree like {checks.outline(old)}", new):
        chex.assert_trees_all_equal_structs(new, old)


def _truth_value(method: str, returned: jax.Array) -> jax.Array:
    value = jnp.asarray(returned)
    with checks.returned(f"{method} must return one bool", value):
        chex.assert_rank(value, 0)
        chex.assert_equal(value.dtype, bool)
    return value
