"""Adaptive Q-learning (Sinclair, Banerjee and Yu, 2019)."""

import chex

from uccrl_jax.agents.base import Transition
from uccrl_jax.agents.finite_horizon.adaptive import AdaptiveAgent
from uccrl_jax.agents.finite_horizon.base import horizon_of, stage_at
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.dyadic import Edit, Trees


class AdaQL(AdaptiveAgent[Trees], kw_only=True):
    """Model-free Q-learning on an adaptive partition, for problems with a horizon.

    This is the learner of Sinclair, Banerjee and Yu (2019). Each stage cuts states and actions
    together into cubes, and halves a cube of depth ℓ once its visits reach 4^ℓ. It needs no grid on
    a box of actions. States and such a box may have at most 8 axes together.

    Attributes:
        scale: c in the bonus c/√n of a cube's n-th visit, with rewards scaled to [0, 1]. A smaller
            one learns sooner, and more often settles on a wrong action. Default 1. Traced.
        max_episodes: the number of episodes that its tables have room for, up to 2^24. In a longer
            run a cube may find no room to split, which sets `Status.OUT_OF_ROOM`. The default is
            the length of the run, including any logged episodes. Static.
        as_published: whether to follow the authors' code. Values then start at the horizon H and
            are capped there, and not at the steps that are left. A state on the face between two
            cubes belongs to both, and not only to the upper one. Ties go to the first cube in a
            depth-first walk that takes lower halves first, and not to the last in the table.
            Default False. Static.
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
