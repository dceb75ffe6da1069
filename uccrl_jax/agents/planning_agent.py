"""The protocol of a learner that plans now and then, on statistics of all its steps."""

from typing import Generic, NamedTuple, TypeVar, cast

import chex
import jax
import jax.numpy as jnp

from uccrl_jax.agents.base import Agent, Memory, Seen, Transition
from uccrl_jax.agents.learned import Learned, reward_width
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.partitions import Grid

Statistics = TypeVar("Statistics")

_INSPECTION = "`plot_density` or a run with diagnostics"


class PlanSummary(NamedTuple):
    """The outcome of a plan, with rewards scaled to [0, 1]. Every field may be left out.

    Attributes:
        gain: the planned reward per step. NaN fails the run.
        span: of the planned bias.
        tolerance: to which the gain was found.
        iterations: that the planner took.
        converged: False is counted in `Result.unconverged`.
    """

    gain: chex.Numeric = 0.0
    span: chex.Numeric = 0.0
    tolerance: chex.Numeric = 0.0
    iterations: chex.Numeric = 1
    converged: chex.Numeric = True

    @classmethod
    def exact(cls, witness: jax.Array) -> "PlanSummary":
        """The summary of a planner that needs no iteration. `witness` is NaN if its model is."""
        return cls(jnp.where(jnp.isnan(witness), witness, jnp.float32(0)))


class ConfidenceSet(NamedTuple):
    """The plausible models, on a grid of S cells and with rewards scaled to [0, 1].

    A learner may treat several cells as one. They then share their rows, and their mass lies on
    the one that `stands_for` names. A learner without L1 balls has radii of NaN.
    """

    visits: jax.Array  # [S, A] int32
    rewards: jax.Array  # [S, A]
    reward_radius: jax.Array  # [S, A]
    masses: jax.Array  # [S, A, S]
    transition_radius: jax.Array  # [S, A]
    stands_for: jax.Array  # [S] int32


class PlanningAgent(Agent[Memory], Generic[Memory, Statistics]):
    """A learner that replans whenever `due` says so.

    Its memory should be only the little that every step needs, such as a policy. The bulk goes in
    its statistics, which `absorb` updates for many steps at once and only planning reads.
    """

    @property
    def is_fixed_between_plans(self) -> bool:
        """Whether `update` never changes what `act` does, but only when a plan is due."""
        return False

    def most_episodes_per_plan(self, spec: Spec) -> int | None:
        """Return the most episodes of H steps between two calls to `plan`, if there is a bound.

        The engine then takes that many as one block, and otherwise ends a block with its episode.
        A learner that returns 1 must plan at the start of every episode, and at no other step.
        """
        return None

    def init_stats(self, spec: Spec) -> Statistics:
        """Return the statistics before any step."""
        return cast(Statistics, None)

    def absorb(
        self, spec: Spec, stats: Statistics, transitions: Transition, valid: jax.Array
    ) -> Statistics:
        """Return the statistics with a block of steps added.

        The result must not depend on where blocks end, so count in integers, or add in order.

        Args:
            transitions: each field has a first axis [B].
            valid: [B] bool, which of them are steps. The rest may hold anything, even NaN.
        """
        if jax.tree.leaves(stats):
            raise self._missing("absorb(spec, stats, transitions, valid)", "a learner with stats")
        return stats

    def update(self, spec: Spec, memory: Memory, transition: Transition) -> Memory:
        return memory

    def due(self, spec: Spec, memory: Memory, obs: Seen, t: jax.Array) -> jax.Array:
        """Return whether to plan before acting at `obs`. It must be False right after a plan."""
        raise self._missing("due(spec, memory, obs, t)", "a run")

    def plan(
        self, spec: Spec, memory: Memory, stats: Statistics, t: jax.Array, key: chex.PRNGKey
    ) -> tuple[Memory, Statistics, PlanSummary]:
        """Return the memory and statistics after a plan on all t steps so far, and its summary."""
        raise self._missing("plan(spec, memory, stats, t, key)", "a run")

    def plan_where(
        self,
        needed: jax.Array,
        spec: Spec,
        memory: Memory,
        stats: Statistics,
        t: jax.Array,
        key: chex.PRNGKey,
    ) -> tuple[Memory, Statistics, PlanSummary]:
        """Return what `plan` does if `needed`, and else the memory and statistics as they are.

        It is optional. In a batch, the engine otherwise selects between the old and the new copy
        of a table that `plan` changes in a loop.
        """
        raise self._missing("plan_where(needed, spec, memory, stats, t, key)", "a masked plan")

    def flush(self, spec: Spec, memory: Memory) -> Memory:
        """Return the memory after the part of `plan` that makes room for more steps.

        It is optional, and saves time: in a warm start it stands in for every plan but the last.
        """
        raise self._missing("flush(spec, memory)", "a warm start without plans")

    def exploit(self, spec: Spec, memory: Memory, stats: Statistics, t: jax.Array) -> Memory:
        """Return the memory for `greedy`, as after a plan without optimism."""
        if not self._overrides(PlanningAgent, "greedy"):
            raise self._missing(
                "exploit(spec, memory, stats, t)", "`policy` without optimistic=True"
            )
        return memory

    def greedy(
        self, spec: Spec, memory: Memory, obs: Seen, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        return self.act(spec, memory, obs, t, key)

    def partition(self, spec: Spec) -> Grid:
        """Return the cells on which `confidence_set` is given, as from `spec.grid`."""
        raise self._missing("confidence_set with its partition(spec)", _INSPECTION)

    def confidence_set(self, spec: Spec, stats: Statistics, t: jax.Array) -> ConfidenceSet:
        """Return what is plausible after t steps, for diagnostics and `plot_density`."""
        raise self._missing("confidence_set(spec, stats, t)", _INSPECTION)

    def _learned(self, spec: Spec, memory: Memory, stats: object, t: jax.Array) -> Learned:
        if not self._overrides(PlanningAgent, "confidence_set"):
            raise self._missing("confidence_set(spec, stats, t)", "`learned`")
        grid, sets = self.partition(spec), self.confidence_set(spec, cast(Statistics, stats), t)
        low, width = spec.rewards.low, reward_width(spec)
        most = jnp.where(sets.rewards <= 1, spec.rewards.high, jnp.inf)  # rounding may pass it
        sizes = jnp.zeros(grid.size, jnp.float32).at[sets.stands_for].add(1)
        return Learned.on_grid(
            spec,
            grid,
            visits=sets.visits,
            rewards=jnp.minimum(low + width * sets.rewards, most),
            masses=(sets.masses / sizes[None, None])[..., sets.stands_for],
            reward_radius=width * sets.reward_radius,
            transition_radius=sets.transition_radius,
            stands_for=sets.stands_for,
        )
