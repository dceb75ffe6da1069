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
    """The outcome of one plan, with rewards scaled to [0, 1]. Every field is optional.

    Attributes:
        gain: the planned reward per step. NaN fails the run. Default 0.
        span: the span of the planned bias. Default 0.
        tolerance: the accuracy to which the gain was found. Default 0.
        iterations: the number of iterations that the planner took. Default 1.
        converged: whether the planner finished. `Result.unconverged` counts the plans that did not.
            Default True.
    """

    gain: chex.Numeric = 0.0
    span: chex.Numeric = 0.0
    tolerance: chex.Numeric = 0.0
    iterations: chex.Numeric = 1
    converged: chex.Numeric = True

    @classmethod
    def exact(cls, witness: jax.Array) -> "PlanSummary":
        """Return the summary of a planner that needs no iteration.

        Args:
            witness: any number computed from the plan. If it is NaN, the run fails.
        """
        return cls(jnp.where(jnp.isnan(witness), witness, jnp.float32(0)))


class ConfidenceSet(NamedTuple):
    """The models that a learner finds plausible, on S cells and with rewards scaled to [0, 1].

    Attributes:
        visits: the visits to each cell and action, `[S, A]` int32.
        rewards: the estimated mean rewards, `[S, A]`.
        reward_radius: how far each true mean may lie from its estimate, `[S, A]`. It is NaN for a
            learner whose sets are not L1 balls.
        masses: the estimated probabilities of the next cell, `[S, A, S]`.
        transition_radius: the radius of each row of `masses` in the L1 norm, `[S, A]`, or NaN
            likewise.
        stands_for: `[S]` int32, usually `arange(S)`. A learner may treat several cells as one. They
            then have equal rows, and their mass lies on the cell that this names for them.
    """

    visits: jax.Array
    rewards: jax.Array
    reward_radius: jax.Array
    masses: jax.Array
    transition_radius: jax.Array
    stands_for: jax.Array


class PlanningAgent(Agent[Memory], Generic[Memory, Statistics]):
    """The base class of learners that make a new plan whenever `due` says so.

    A subclass defines `init`, `act`, `due` and `plan`, and keeps two things. Its memory is the
    little that every step needs, such as a policy. Its statistics are the bulk: `init_stats` makes
    them, `absorb` adds many steps to them at once, and only planning reads them. The other methods,
    including `update`, are optional.

    In a warm start the logged steps go to `update` and `absorb`, and a plan follows whether it is
    due or not.
    """

    @property
    def is_fixed_between_plans(self) -> bool:
        """Whether `update` never changes what `act` does. Default False.

        If it is True, an accelerator takes many steps before it checks `due`, and so launches far
        fewer kernels.
        """
        return False

    def most_episodes_per_plan(self, spec: Spec) -> int | None:
        """Return a bound on the episodes of H steps between two plans, or by default None.

        The engine then plays that many episodes as one block of steps. Otherwise a block ends with
        its episode. A learner that returns 1 must plan at the start of every episode, and at no
        other step.
        """
        return None

    def init_stats(self, spec: Spec) -> Statistics:
        """Return the statistics before any step: a pytree of arrays, or by default None."""
        return cast(Statistics, None)

    def absorb(
        self, spec: Spec, stats: Statistics, transitions: Transition, valid: jax.Array
    ) -> Statistics:
        """Return the statistics with a block of B steps added.

        The result must not depend on where blocks end, so count in integers, or add in order.

        Args:
            spec: the description of the problem.
            stats: the statistics before the block.
            transitions: the steps. Each field has a first axis of length B.
            valid: which of them are real steps, `[B]` bool. The rest may hold anything, even NaN.
        """
        if jax.tree.leaves(stats):
            raise self._missing("absorb(spec, stats, transitions, valid)", "a learner with stats")
        return stats

    def update(self, spec: Spec, memory: Memory, transition: Transition) -> Memory:
        """Return the memory after one more step. By default it is unchanged."""
        return memory

    def due(self, spec: Spec, memory: Memory, obs: Seen, t: jax.Array) -> jax.Array:
        """Return whether to plan before acting. It must be False right after a plan.

        The arguments are those of `act`, without the key.
        """
        raise self._missing("due(spec, memory, obs, t)", "a run")

    def plan(
        self, spec: Spec, memory: Memory, stats: Statistics, t: jax.Array, key: chex.PRNGKey
    ) -> tuple[Memory, Statistics, PlanSummary]:
        """Plan on all the steps so far.

        Under the schedule `"lanes"` it runs for every seed of a batch when some are due, so its
        loops must end even on statistics that no due seed could have.

        Args:
            spec: the description of the problem.
            memory: the memory before the plan.
            stats: the statistics, with every step so far absorbed.
            t: the number of steps so far, including any logged ones.
            key: a key for this plan alone.

        Returns:
            The new memory, the new statistics and a `PlanSummary`.
        """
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
        """Return the result of `plan` if the bool `needed` is true, and otherwise change nothing.

        This optional method saves copying on an accelerator. Without it, the engine selects between
        the old and the new copy of any table that `plan` changes in a loop. It is ignored if a
        subclass replaces only `plan`.
        """
        raise self._missing("plan_where(needed, spec, memory, stats, t, key)", "a masked plan")

    def flush(self, spec: Spec, memory: Memory) -> Memory:
        """Return the memory after the part of `plan` that makes room, such as emptying a buffer.

        This optional method makes a warm start quicker, by standing in for every plan but the last.
        It is ignored if a subclass replaces only `plan`.
        """
        raise self._missing("flush(spec, memory)", "a warm start without plans")

    def exploit(self, spec: Spec, memory: Memory, stats: Statistics, t: jax.Array) -> Memory:
        """Return a memory with which `act` is greedy, as after a plan without optimism.

        `policy` needs this method, unless the learner overrides `greedy`. The arguments are those
        of `plan`, without the key.
        """
        if not self._overrides(PlanningAgent, "greedy"):
            raise self._missing(
                "exploit(spec, memory, stats, t)", "`policy` without optimistic=True"
            )
        return memory

    def greedy(
        self, spec: Spec, memory: Memory, obs: Seen, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        """Return the action for `policy`. By default it is `act` on the memory from `exploit`."""
        return self.act(spec, memory, obs, t, key)

    def partition(self, spec: Spec) -> Grid:
        """Return the cells on which `confidence_set` is given, as `spec.grid` makes them."""
        raise self._missing("confidence_set with its partition(spec)", _INSPECTION)

    def confidence_set(self, spec: Spec, stats: Statistics, t: jax.Array) -> ConfidenceSet:
        """Return the models that are plausible after t steps, on the cells of `partition`.

        With these two methods, a learner of your own gets diagnostics, `plot_density` and
        `learned`.
        """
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
