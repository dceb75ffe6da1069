"""Kernel-UCBVI (Domingues, Ménard, Pirotta, Kaufmann and Valko, 2020), and KeRNS, which forgets."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uccrl_jax.agents.base import Agent
from uccrl_jax.agents.finite_horizon import all_samples
from uccrl_jax.agents.finite_horizon.base import NEGLIGIBLE, EpisodicAgent, Memory, check_model_size
from uccrl_jax.agents.grid_agent import (
    action_axes,
    check_unset_without_box,
    net_points,
    unset_with_box,
)
from uccrl_jax.agents.learned import Learned
from uccrl_jax.core import checks, fields
from uccrl_jax.core.compiler import tuned
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.actions import ActionGrid
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.action_pooling import squared_distances
from uccrl_jax.estimation.similarity import Similarity

FORMS = ("representatives", "greedy", "theory")
GROWTH = 0.1


class Representatives(NamedTuple):
    states: jax.Array  # [M, d], in the unit box
    used: jax.Array  # [] int32
    turned_away: jax.Array  # [] int32, states that would have become one, had there been room

    @property
    def in_use(self) -> jax.Array:
        return jnp.arange(len(self.states), dtype=jnp.int32) < self.used


class KernelUCBVI(EpisodicAgent[Representatives], kw_only=True):
    """Optimistic backward induction on a kernel-smoothed model, with a horizon.

    This is the learner of Domingues, Ménard, Pirotta, Kaufmann and Valko (2020). A sample has the
    weight g(distance/σ) at each of some representative states, which the learner picks as it goes.
    Below, a run has T steps or K episodes, states have d axes, and a box of actions has k axes.

    Attributes:
        form: `"representatives"`, the default, plans by backward induction. `"greedy"` backs up
            only the state that it is in, on the model as it was at the episode's start, and never
            raises a value. `"theory"` keeps every sample and interpolates between them. It costs
            H·K³ for a horizon H, and is limited to 2,000 episodes at H = 20. Static.
        metric: the distance `metric(x, y)` between two states in the environment's units. By
            default it is Euclidean, after scaling the box to the unit box. The arguments of a
            `jax.tree_util.Partial` are traced.
        profile: the function g, with g(0) = 1. Default exp(−z²/2). It is traced as `metric` is.
        bandwidth: σ, in the metric's units. The default is half of `min_dist`, or with
            `form="theory"` K^(-1/(2d+2k+1)) of the box's longest side. Traced.
        min_dist: a state that is further than this from every representative, in the metric's
            units, becomes one. The default is 0.05 of the box's longest side, or 0.05^(2/d) of it
            in more than two dimensions. It is rejected with `form="theory"`. Traced.
        max_representatives: the room for representatives. Running out sets `Status.OUT_OF_ROOM`,
            and `sweep` warns of it. `state.memory.places` counts those that were `used` and
            `turned_away`. Default 500. Static.
        scale: multiplies the term 1/√C of the bonus, where C is β plus the sum of the weights. With
            `form="theory"` it multiplies the whole bonus. Default 1. Traced.
        beta: β, which is added to every sum of weights. Default 0.01. Traced.
        forgetting: η, in (0, 1]. Every sum is multiplied by it once an episode. It is rejected with
            `form="greedy"`. The default, None, forgets nothing. Traced.
        growth: the learner plans after an episode in which the visits to some representative and
            action have grown by this fraction since the last plan. At 0 it plans after every
            episode. Default 0.1. With `forgetting`, `as_published` or another `form` it must be 0,
            and is by default. Static.
        as_published: whether to follow the authors' code, which caps values at H and not at the
            steps that are left, and gives ties to the first action and not to a random one. It is
            rejected with `form="theory"`. Default False. Static.
        action_cells: the points along each axis of a box of actions, as in `GridAgent`. With ε =
            T^(-1/(d+k+2)), the default is 1 + 2/ε if the box has one axis, and otherwise 1 + 1/ε.
            Static.
        action_bandwidth: σ for a box of actions, scaled to the unit box. A sample also counts for
            other actions, by the same profile, unless this is 0. It is rejected if the actions are
            a list. Default ε/2, or K^(-1/(2d+2k+1)) with `form="theory"`. Traced.
        reward_lipschitz: the Lipschitz constant λ_r of the rewards, for `form="theory"`. Default 1.
            Traced.
        transition_lipschitz: the Lipschitz constant λ_p of the transitions, likewise. That form is
            optimistic only if both are true. Default 1. Traced.
        max_episodes: K, the episodes that `form="theory"` has room for. Later samples set
            `Status.OUT_OF_ROOM`. The default is the length of the run. Static.
    """

    form: str = fields.choice(default="representatives", among=FORMS)
    metric: Callable[[jax.Array, jax.Array], ArrayLike] | None = fields.function()
    profile: Callable[[jax.Array], ArrayLike] | None = fields.function()
    bandwidth: Scalar | None = fields.number(default=None, within="(0, inf)")
    action_bandwidth: Scalar | None = fields.for_boxes(
        fields.number(default=None, within="[0, inf)")
    )
    min_dist: Scalar | None = fields.number(default=None, within="(0, inf)")
    max_representatives: int = fields.integer(default=500)
    beta: Scalar = fields.number(default=0.01, within="(0, inf)")
    forgetting: Scalar | None = fields.number(default=None, within="(0, 1]")
    growth: float | None = fields.constant(default=None, within="[0, inf)")
    reward_lipschitz: Scalar = fields.number(default=1.0, within="[0, inf)")
    transition_lipschitz: Scalar = fields.number(default=1.0, within="[0, inf)")
    max_episodes: int | None = fields.integer(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.form == "greedy" and self.forgetting is not None:
            raise ValueError('form="greedy" never raises a value, so it cannot go with forgetting')
        if self.form == "theory" and (self.as_published or self.min_dist is not None):
            raise ValueError('as_published and min_dist are for representatives, not form="theory"')
        if self.growth and not self._may_skip_plans:
            raise ValueError(
                f"growth is {self.growth:g}, but with forgetting, as_published or another form "
                'than "representatives" it must be 0 or unset'
            )

    @property
    def revision(self) -> int:  # type: ignore[override]
        """Revision 1 planned after every episode, and settings that still do keep its numbers."""
        return 2 if self.growth_per_plan else 1

    @property
    def needs_total_steps(self) -> bool:
        return self.form == "theory" and self.max_episodes is None

    def action_cells_for(self, spec: Spec, steps: int, axes: int) -> int:
        points = net_points(spec, steps, axes)
        return 2 * points - 1 if axes == 1 else points

    def _needs_total_steps_on(self, spec: Spec) -> str | None:
        return unset_with_box(self, spec, "action_cells", "action_bandwidth")

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        check_unset_without_box("action_bandwidth", self.action_bandwidth, spec)
        axes = action_axes(spec)
        if self.form == "theory":
            episodes = self.max_episodes or math.ceil(total_steps / (spec.horizon or 1))
            all_samples.check_size(episodes, spec)
            agent = self._replace(max_episodes=episodes)
            across = episodes ** (-1 / (2 * (spec.dim + axes) + 1))
            bandwidth = across * self._box_size(spec)
        else:
            check_model_size(self.max_representatives, spec, "max_representatives")
            apart = self.min_dist
            if apart is None:
                apart = 0.05 ** (2 / max(spec.dim, 2)) * self._box_size(spec)
            agent, bandwidth = self._replace(min_dist=apart), apart / 2
            across = 0.5 / (net_points(spec, total_steps, axes) - 1)
        if axes and self.action_bandwidth is None:
            agent = agent._replace(action_bandwidth=np.float32(across))
        agent = agent._replace(growth=self.growth_per_plan)
        return agent._replace(bandwidth=bandwidth) if self.bandwidth is None else agent

    def _box_size(self, spec: Spec) -> Scalar:
        """The box's longest side in the metric's units, judged by a quarter of each side."""
        if self.metric is None:
            return np.float32(1)
        corner = jnp.full(spec.dim, 0.125, jnp.float32)
        along = corner[None] + jnp.eye(spec.dim, dtype=jnp.float32) / 4
        size = 4 * self._similarity(spec).distances(corner, along).max()
        return jnp.where(size > 0, size, 1)

    def _similarity(self, spec: Spec) -> Similarity:
        def in_own_units(x: jax.Array, y: jax.Array) -> ArrayLike:
            assert self.metric is not None
            return self.metric(spec.states.from_unit(x), spec.states.from_unit(y))

        bandwidth = 1.0 if self.bandwidth is None else self.bandwidth  # distances need none
        return Similarity(bandwidth, self.metric and in_own_units, self.profile)

    def _actions_apart(self, spec: Spec) -> jax.Array | None:
        """[A, A]: the distances within a grid of actions, in units of `action_bandwidth`."""
        if not isinstance(spec.actions, ActionGrid):
            return None
        assert self.action_bandwidth is not None, "the learner has been resolved"
        distances = jnp.sqrt(squared_distances(spec.actions.unit_points))
        return distances / jnp.maximum(self.action_bandwidth, 1e-12)

    def prepare(self, spec: Spec) -> Agent:
        """`form="theory"` is run by another class, which shares only the settings."""
        if self.form != "theory":
            return self
        return all_samples.AllSamples(
            episodes=self.max_episodes or 1,
            action_cells=self.action_cells,
            similarity=self._similarity(spec),
            actions_apart=self._actions_apart(spec),
            scale=self.scale,
            beta=self.beta,
            forgetting=self.forgetting,
            reward_lipschitz=self.reward_lipschitz,
            transition_lipschitz=self.transition_lipschitz,
        )

    @property
    def is_greedy(self) -> bool:
        return self.form == "greedy"

    @property
    def decay(self) -> Scalar | None:
        return self.forgetting

    @property
    def growth_per_plan(self) -> float:
        return GROWTH * self._may_skip_plans if self.growth is None else self.growth

    @property
    def _may_skip_plans(self) -> bool:
        return self.form == "representatives" and self.forgetting is None and not self.as_published

    def notes(self) -> list[str]:
        found = [f"σ = {self.bandwidth:.3g}"]
        found += [self.form] * (self.form != "representatives") + ["own metric"] * bool(self.metric)
        found += ["no pooling across actions"] * bool(self.action_bandwidth == 0)
        found += [] if self.forgetting is None else [f"η = {self.forgetting!s}"]
        if self._may_skip_plans and self.growth_per_plan != GROWTH:
            found.append(f"growth {self.growth:g}")
        return found + super().notes()

    def capacity(self, spec: Spec) -> int:
        return self.max_representatives

    def init_places(self, spec: Spec) -> Representatives:
        return Representatives(
            jnp.zeros((self.max_representatives, spec.dim), jnp.float32), jnp.int32(0), jnp.int32(0)
        )

    def count(self, spec: Spec, places: Representatives) -> jax.Array:
        return places.used

    def out_of_room(self, spec: Spec, memory: Memory[Representatives]) -> jax.Array:
        return memory.places.turned_away > 0

    def locate(self, spec: Spec, places: Representatives, obs: jax.Array) -> jax.Array:
        return tuned.nearest(self._distances(spec, places, obs))

    def locate_or_add(
        self, spec: Spec, places: Representatives, obs: jax.Array
    ) -> tuple[Representatives, jax.Array]:
        assert self.min_dist is not None, "the learner has been resolved"
        closest = self.locate(spec, places, obs)
        is_far = self._distances(spec, places, obs)[closest] > self.min_dist
        is_new = is_far & (places.used < self.max_representatives)
        place = jnp.where(is_new, places.used, closest)
        states = places.states.at[place].set(jnp.where(is_new, obs, places.states[place]))
        added, refused = (x.astype(jnp.int32) for x in (is_new, is_far & ~is_new))
        turned_away = jnp.minimum(places.turned_away, checks.MAX_STEPS - 1) + refused
        return Representatives(states, places.used + added, turned_away), place

    def similarities(self, spec: Spec, places: Representatives, sources: jax.Array) -> jax.Array:
        similarity = self._similarity(spec)
        return similarity.weights(similarity.distances(places.states[sources], places.states))

    def pooled(self, spec: Spec, sums: jax.Array) -> jax.Array:
        """The kernel is a product, so the model keeps each action's own sums, and stays sparse."""
        if (apart := self._actions_apart(spec)) is None:
            return sums
        weights = Similarity(1.0, profile=self.profile).weights(apart)
        weights = weights / weights[0, 0]  # the states' factor already has g(0)
        weights = jnp.where(weights < NEGLIGIBLE, 0, weights)
        return jnp.tensordot(weights, sums, 1, precision="highest")

    def estimate(self, weight: jax.Array, total: jax.Array, values: jax.Array) -> jax.Array:
        return total / (self.beta + weight)

    def bonus(self, weight: jax.Array, most: jax.Array) -> jax.Array:
        c = self.beta + weight
        return jnp.asarray(self.scale / jnp.sqrt(c) + (1 + self.beta) * most / c)

    def _where(self, spec: Spec, places: Representatives) -> Learned:
        in_use, states = places.in_use, jax.vmap(spec.from_unit)(places.states)
        return Learned(centres=jnp.where(in_use[:, None], states, math.nan))

    def _distances(self, spec: Spec, places: Representatives, obs: jax.Array) -> jax.Array:
        similarity = self._similarity(spec)
        return jnp.where(places.in_use, similarity.distances(obs, places.states), math.inf)


class KeRNS(KernelUCBVI, kw_only=True):
    """Kernel-UCBVI that forgets old samples, for problems that change with time.

    It has every setting of `KernelUCBVI`, with one other default.

    Attributes:
        forgetting: η, in (0, 1]. The learner remembers about 1/(1 − η) episodes. That must be
            longer than exploration takes, or it never stops exploring. Default 0.9999. Traced.
    """

    forgetting: Scalar | None = 0.9999
