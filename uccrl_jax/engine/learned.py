"""Reading a state's tables."""

import jax.numpy as jnp

from uccrl_jax.agents.learned import Learned
from uccrl_jax.agents.planning_agent import PlanningAgent
from uccrl_jax.core.compiler.programs import compiled, reread_user_code
from uccrl_jax.engine import learning
from uccrl_jax.engine.learner import Learner
from uccrl_jax.engine.state import LearnerState
from uccrl_jax.envs.actions import ActionGrid


def learned(state: LearnerState) -> Learned:
    """Return a learner's estimates and values, as tables in the environment's units.

    The estimates count every step so far. This is a pure function, so it works under `jit`, and
    `jax.vmap(learned)` takes a batch of states. The tables that a learner lacks are None.

    Args:
        state: `result.state`, or the state of your own loop.

    Returns:
        The tables, on the learner's cells or representative states.
    """
    learning.check_state(state)
    reread_user_code()
    return _learned(state)


@compiled()
def _learned(state: LearnerState) -> Learned:
    learner = Learner.of(state.agent, state.spec)
    if learner.plans and learner.agent._overrides(PlanningAgent, "confidence_set"):
        learner.confidence_set(state.stats, state.clock)  # checks a user's, and XLA then drops it
    tables = learner.agent._learned(learner.view, state.memory, state.stats, state.clock)
    if isinstance(grid := learner.view.actions, ActionGrid):
        return tables._replace(actions=jnp.array(grid.values, jnp.float32))
    return tables
