"""Kernel-based RL from a batch of transitions (Ormoneit and Sen, 2002).

>>> states, next_states = [[0.0], [0.0], [1.0], [1.0]], [[0.0], [1.0], [0.0], [1.0]]
>>> actions, rewards = [0, 1, 0, 1], [0.1, 0.0, 0.0, 1.0]
>>> model = fit_kbrl(states, actions, rewards, next_states, num_actions=2, bandwidth=0.1)
>>> solution = model.solve(horizon=3)
>>> int(solution.act([0.0], stage=0)), int(solution.act([0.0], stage=2))
(1, 0)
"""

from jax.typing import ArrayLike

from uccrl_jax.agents.offline.model import Model
from uccrl_jax.agents.offline.samples import Samples, check_size, checked_samples
from uccrl_jax.core.compiler.programs import compiled
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.estimation.similarity import Metric, Profile


def fit_kbrl(
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    *,
    num_actions: int,
    bandwidth: Scalar,
    beta: Scalar = 0.0,
    terminals: ArrayLike | None = None,
    metric: Metric | None = None,
    profile: Profile | None = None,
) -> Model:
    """Fit KBRL's model. A sweep of it costs N², for N samples. Datasets and numbers can be vmapped.

    Args:
        states, actions, rewards, next_states: [N, d], [N], [N] and [N, d], in any units.
        num_actions: actions are the integers from 0 to `num_actions − 1`.
        bandwidth: σ in the weights g(dist/σ).
        beta: added to the sum of weights. It shrinks values to 0 where there is little data.
        terminals: [N], true where nothing follows the transition.
        metric: `metric(x, y)`; Euclidean by default.
        profile: g, which must not be negative; exp(−z²/2) by default.
    """
    transitions = states, actions, rewards, next_states, terminals
    samples = checked_samples(*transitions, num_actions, bandwidth, metric, profile, beta)
    check_size(len(samples.rewards), samples, "use fit_kbsf, or fewer samples")
    return _fit(samples)


@compiled()
def _fit(samples: Samples) -> Model:
    return Model(samples, samples.shares(samples.next_states), None)
