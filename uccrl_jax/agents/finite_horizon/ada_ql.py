"""Adaptive Q-learning (Sinclair, Banerjee and Yu, 2019)."""

import chex

from uccrl_jax.agents.base import Transition
from uccrl_jax.agents.finite_horizon.adaptive import AdaptiveAgent
from uccrl_jax.agents.finite_horizon.base import horizon_of, stage_at
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.dyadic import Edit, Trees


class AdaQL(AdaptiveAgent[Trees], kw_only=True):
    """Model-free: optimistic Q-learning on cubes of states and actions, which split with use.

    At the n-th visit to a leaf of stage h, counting those to its ancestors,

        α = (H + 1)/(H + n)        Q ← (1 − α)Q + α(r + V_{h+1}(s′) + c/√n)

    where V_h(s) is the greatest Q of the leaves that hold s, up to H − h. A leaf of depth ℓ
    splits when n reaches 4^ℓ.

    Attributes:
        scale: c.
        max_episodes: the tables have room for so many. By default the run's.
        as_published: H in place of H − h, closed cubes, and the authors' order among ties.
    """

    def init(self, spec: Spec, key: chex.PRNGKey) -> Trees:
        return self._first_trees(spec)

    def trees(self, memory: Trees) -> Trees:
        return memory

    def update(self, spec: Spec, memory: Trees, transition: Transition) -> Trees:
        horizon, stage = horizon_of(spec), stage_at(spec, transition.t)

        def learn() -> Edit:
            index = self._played(spec, memory.leaves(stage), transition)
            leaf = memory.leaf(stage, index).visited()
            ahead = self._values(spec, memory, stage + 1, transition.next_obs)
            target = transition.reward + ahead + self._bonus(leaf)
            leaf = leaf.moved(target, rate=(horizon + 1) / (horizon + leaf.visits))
            splits = leaf.is_due_to_split & memory.has_room(stage)
            return memory.edit(stage, index, leaf._replace(q=leaf.mean), splits)

        return memory.edited(stage, memory.read(stage, learn))
