"""Kernel-based RL from a batch of transitions (Ormoneit and Sen, 2002)."""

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
    """Fit the model of kernel-based RL (Ormoneit and Sen, 2002) to a batch of N transitions.

    For each action, the model averages that action's samples with the weights g(distance/σ). An
    iteration of its planner costs N², and N may be at most 16,384. The function is pure, and can be
    vmapped over data sets and bandwidths.

    Args:
        states: the states in which the actions were taken, `[N, d]`, in any units.
        actions: the actions' indices, `[N]`.
        rewards: the rewards, `[N]`, in any units.
        next_states: the states to which the steps led, `[N, d]`.
        num_actions: the number of actions, at most 256. They are numbered from 0.
        bandwidth: σ, in the metric's units.
        beta: a number added to each sum of weights. It shrinks values towards 0 where there is
            little data.
        terminals: true where nothing follows the transition, `[N]`. By default none are.
        metric: the distance `metric(x, y)` between two states. By default it is Euclidean, in the
            states' own units.
        profile: the function g, which must not be negative. By default it is exp(−z²/2). Where it
            is 0 at every sample, the nearest samples decide.

    Returns:
        The model, whose `solve` gives values and a policy.

    Examples:
        >>> states, next_states = [[0.0], [0.0], [1.0], [1.0]], [[0.0], [1.0], [0.0], [1.0]]
        >>> actions, rewards = [0, 1, 0, 1], [0.1, 0.0, 0.0, 1.0]
        >>> model = fit_kbrl(states, actions, rewards, next_states, num_actions=2, bandwidth=0.1)
        >>> solution = model.solve(horizon=3)
        >>> int(solution.act([0.0], stage=0)), int(solution.act([0.0], stage=2))
        (1, 0)
    """
    transitions = states, actions, rewards, next_states, terminals
    samples = checked_samples(*transitions, num_actions, bandwidth, metric, profile, beta)
    check_size(len(samples.rewards), samples, "use fit_kbsf, or fewer samples")
    return _fit(samples)


@compiled()
def _fit(samples: Samples) -> Model:
    return Model(samples, samples.shares(samples.next_states), None)
