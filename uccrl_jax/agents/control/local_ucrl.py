"""LocalUCRL, the learner for control. docs/explanation/local-ucrl.md has the formulas."""

from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from uccrl_jax.agents.base import Transition, scale_note
from uccrl_jax.agents.control.local_model import Model, estimate
from uccrl_jax.agents.control.local_values import Values, iterate, optimistic_backup
from uccrl_jax.agents.control.samples import Samples, Steps
from uccrl_jax.agents.grid_agent import GridAgent
from uccrl_jax.agents.learned import Learned, reward_width
from uccrl_jax.agents.planning_agent import PlanningAgent, PlanSummary
from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import fixed_key, uniform_table
from uccrl_jax.envs.actions import ActionGrid
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation import interpolation
from uccrl_jax.estimation.neighbours import CHUNK, NEIGHBOURS, Representatives, spread_out

MAX_DIM = 32
SHORTEST_WAIT = 50
CANDIDATES = 8  # for each representative


class Plan(NamedTuple):
    """The result of the last plan."""

    reps: Representatives
    q: jax.Array  # [M, A], less the highest
    end: jax.Array  # the value of a termination, likewise
    log_scales: jax.Array  # [d], of the axes in the next plan, once each has a deviation of 1
    noise: jax.Array  # the variance of a typical pair's next point
    next_at: jax.Array  # int32, the step of the next plan


class LocalUCRL(PlanningAgent[Plan, Samples], GridAgent[Plan], kw_only=True):
    """Optimistic planning on a model from local linear regression, for control tasks.

    This is the project's own learner for tasks in which samples are few. It has no grid, learns a
    scale for each axis, and treats a termination as the end. It takes states of up to 32 axes, and
    rejects a problem with a horizon. It uses nothing that the environment declares but its bounds,
    and has no regret bound.

    Attributes:
        scale: multiplies the bonuses. Default 1. Traced.
        discount: the discount of its plans, in [0, 1). Default 0.998. Traced.
        max_representatives: the most states on which it plans, from 2 to 16,384. More give a finer
            policy, and take longer. Default 1,024. Static.
        max_samples: the number of steps that it keeps, from 256 to 2^22. Past that it forgets steps
            from the most visited states. Default 32,768. Static.
        max_sweeps: the most iterations of a plan, which starts from the last plan's values. The
            plan for `policy` may take ten times as many. Default 200. Static.
        action_cells: the points that it plays along each axis of a box of actions, as in
            `GridAgent`. Default 5 if the box has one axis, and otherwise 3. Static.
    """

    is_episodic = False
    understands_endings = True
    draws_only_for_ties = True

    scale: Scalar = fields.number(default=1.0, within="[0, inf)")
    discount: Scalar = fields.number(default=0.998, within="[0, 1)")
    max_representatives: int = fields.integer(default=1024, low=2, high=2**14)
    max_samples: int = fields.integer(default=2**15, low=256, high=2**22)
    max_sweeps: int = fields.integer(default=200, high=10**6)

    def init(self, spec: Spec, key: chex.PRNGKey) -> Plan:
        points, zero = jnp.zeros((self.max_representatives, spec.dim), jnp.float32), jnp.float32(0)
        reps = Representatives(points[0], points[0] + 1, points, jnp.int32(1))
        q = jnp.zeros((len(points), len(self._unit_actions(spec))), jnp.float32)
        return Plan(reps, q, zero, points[0], zero, jnp.int32(SHORTEST_WAIT))

    def init_stats(self, spec: Spec) -> Samples:
        return Samples.blank(self.max_samples, spec.dim, self._unit_actions(spec).shape[1])

    def act(
        self, spec: Spec, memory: Plan, obs: jax.Array, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        near = memory.reps.around(memory.reps.place(obs[None]))
        q = (interpolation.smoothing(near).T * memory.q[near.indices[0]]).sum(0)
        best = jnp.where(q == q.max(), uniform_table(key, q.shape), 0).argmax()
        return best if (grid := self._grid(spec)) is None else grid.value(best)

    def absorb(
        self, spec: Spec, stats: Samples, transitions: Transition, valid: jax.Array
    ) -> Samples:
        obs, action, reward, next_obs, _, terminated, *_ = transitions
        unit_action = obs[:, :0]
        if (grid := self._grid(spec)) is not None:
            action, unit_action = grid.nearest(action), jax.vmap(grid.box.to_unit)(action)
        return stats.added(Steps(obs, action, unit_action, reward, next_obs, terminated), valid)

    def due(self, spec: Spec, memory: Plan, obs: jax.Array, t: jax.Array) -> jax.Array:
        return t >= memory.next_at

    def plan(
        self, spec: Spec, memory: Plan, stats: Samples, t: jax.Array, key: chex.PRNGKey
    ) -> tuple[Plan, Samples, PlanSummary]:
        choosing, forgetting = jax.random.split(key)
        model, found = self._solve(spec, memory, stats, choosing, self.scale, self.max_sweeps)
        values, wait = found.q.max(1), jnp.clip(t // 8, SHORTEST_WAIT, self.max_samples // 4)
        memory = Plan(
            model.reps,
            found.q,
            found.end,
            log_scales=interpolation.refit_scales(memory.log_scales, model.near, values),
            noise=model.median(model.pairs.noise),
            next_at=t + jnp.minimum(wait, checks.MAX_STEPS - t),
        )
        summary = PlanSummary(found.gain, jnp.ptp(values), iterations=found.sweeps)
        return memory, stats.making_room(wait, model.crowding, forgetting), summary

    def exploit(self, spec: Spec, memory: Plan, stats: Samples, t: jax.Array) -> Plan:
        model, found = self._solve(spec, memory, stats, fixed_key(), 0.0, 10 * self.max_sweeps)
        return memory._replace(reps=model.reps, q=found.q, end=found.end)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        actions, action_dim = self._unit_actions(spec).shape
        if spec.dim > MAX_DIM:
            raise ValueError(
                f"states have {spec.dim} axes, but LocalUCRL takes at most {MAX_DIM}: map them to "
                "fewer, as an adapter's `observe` can"
            )
        terms = 2 * (spec.dim + action_dim + 2) ** 2
        pairs = actions * (self.max_representatives + CHUNK * NEIGHBOURS)
        checks.memory(
            4 * (terms * (self.max_samples + pairs) + 8 * NEIGHBOURS * pairs),
            f"a plan on {spec.dim} axes with {actions} actions",
            "lower max_samples or max_representatives",
        )
        return self

    def action_cells_for(self, spec: Spec, steps: int, axes: int) -> int:
        return 5 if axes == 1 else 3

    @property
    def needs_total_steps(self) -> bool:
        return False

    def notes(self) -> list[str]:
        return scale_note("bonus", self.scale)

    def _solve(
        self, spec: Spec, last: Plan, samples: Samples, key: chex.PRNGKey, scale: Scalar, most: int
    ) -> tuple[Model, Values]:
        reps = self._representatives(last, samples, key)
        q = last.q[last.reps.nearest(last.reps.place(reps.states), reps.size)]
        model = estimate(samples, reps, q.max(1), self._unit_actions(spec))
        count, zero = samples.size.astype(jnp.float32), spec.zero_reward
        backup = optimistic_backup(model, count, zero, self.discount, scale)
        first = Values(q, last.end, jnp.float32(0), jnp.array(False), jnp.int32(0))
        return model, iterate(backup, first, model, zero, self.discount, most)

    def _representatives(self, last: Plan, samples: Samples, key: chex.PRNGKey) -> Representatives:
        """States that cover the samples, more densely where those are dense."""
        (centre, deviation), scale = samples.moments(), jnp.exp(last.log_scales)
        varies = deviation > 2e-7  # by more than rounding
        scale *= lax.rsqrt((scale**2).mean()) / jnp.where(varies, deviation, 1)
        reps = last.reps._replace(centre=centre, scale=scale)

        # The candidates are one from each of so many equal stretches of the samples.
        size = min(CANDIDATES * self.max_representatives, self.max_samples)
        jitter, draws = uniform_table(key, (2, size))
        count, index = samples.size.astype(jnp.float32).clip(1), jnp.arange(size, dtype=jnp.float32)
        stride = jnp.maximum(count / size, 1)
        rows = jnp.minimum(index * stride + jitter * (stride - 1), count - 1).astype(jnp.int32)
        points, chosen = spread_out(
            reps.place(samples.steps.obs[rows]),
            jnp.where(index < count, lax.rsqrt(-jnp.log(draws)), 0),
            self.max_representatives,
            least=(count ** (len(centre) / (len(centre) + 2))).astype(jnp.int32),
            most=jnp.clip(samples.size // 2, 1, self.max_representatives),
            close_enough=0.19 * last.noise,  # cells finer than the noise would only split the data
        )
        return reps._replace(points=points, size=chosen)

    def _grid(self, spec: Spec) -> ActionGrid | None:
        actions = super()._view(spec).actions
        return actions if isinstance(actions, ActionGrid) else None

    def _unit_actions(self, spec: Spec) -> np.ndarray:
        """[A, k]: the actions as inputs of the regression. Finite ones have k = 0."""
        grid = self._grid(spec)
        return np.zeros((spec.num_actions, 0), np.float32) if grid is None else grid.unit_points

    def _view(self, spec: Spec) -> Spec:
        """Keep the box, since the regression uses the exact value of an action off the grid."""
        return spec

    def _needs_total_steps_on(self, spec: Spec) -> None:
        return None

    def _learned(self, spec: Spec, memory: Plan, stats: object, t: jax.Array) -> Learned:
        used, grid = memory.reps.in_use[:, None], self._grid(spec)
        centres = jnp.where(used, jax.vmap(spec.from_unit)(memory.reps.states), jnp.nan)
        q = jnp.where(used, reward_width(spec) * memory.q, jnp.nan)
        actions = None if grid is None else jnp.array(grid.values, jnp.float32)
        return Learned(centres=centres, actions=actions, values=q.max(1), q=q)
