"""What the engine asks of a learner. A learner brings no loop of its own."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from uccrl_jax.core.pytree import Pytree, Scalar
from uccrl_jax.envs.spec import Spec


class Transition(NamedTuple):
    """One step, with states and reward scaled to [0, 1]."""

    seen: jax.Array  # the state, as the learner perceives it
    action: jax.Array  # [] int32
    reward: jax.Array  # []
    next_obs: jax.Array  # [d]


class PlanSummary(NamedTuple):
    """What a plan found, with rewards scaled to [0, 1]."""

    gain: jax.Array
    span: jax.Array
    tolerance: jax.Array
    sweeps: jax.Array  # int32
    converged: jax.Array  # bool

    @classmethod
    def exact(cls, witness: jax.Array) -> "PlanSummary":
        """From a planner that needs no iteration. `witness` is NaN if its model is."""
        zero = jnp.float32(0)
        return cls(
            jnp.where(jnp.isnan(witness), witness, zero), zero, zero, jnp.int32(1), jnp.array(True)
        )


class ConfidenceSet(NamedTuple):
    """The plausible models, on a grid of S cells and with rewards scaled to [0, 1].

    A learner may treat several cells as one. They then share their rows, and their mass lies on
    the one that `stands_for` names.
    """

    visits: jax.Array  # [S, A] int32
    rewards: jax.Array  # [S, A]
    reward_radius: jax.Array  # [S, A]
    masses: jax.Array  # [S, A, S]
    transition_radius: jax.Array  # [S, A]
    stands_for: jax.Array  # [S] int32


class Learner:
    """An algorithm fitted to one problem.

    Its memory has two parts. `live` is the little that changes at every step. `stats` is the
    bulk, which is updated for many steps at once and read only when planning. `t` counts the
    steps already taken.
    """

    def init(self, key: jax.Array) -> tuple[Any, Any]:
        """`live` and `stats` before any step."""
        raise NotImplementedError

    def perceive(self, obs: jax.Array) -> jax.Array:
        """What `due`, `act` and a transition get for a state [d]. It is worked out once a step."""
        return obs

    def due(self, live: Any, seen: jax.Array, t: jax.Array) -> jax.Array:
        """Whether to plan before acting. It must be False right after a plan."""
        raise NotImplementedError

    def plan(
        self, live: Any, stats: Any, t: jax.Array, key: jax.Array
    ) -> tuple[Any, Any, PlanSummary]:
        """Start an episode. Returns `live`, `stats` and what was found."""
        raise NotImplementedError

    def act(self, live: Any, seen: jax.Array, t: jax.Array, key: jax.Array) -> jax.Array:
        raise NotImplementedError

    def track(self, live: Any, transition: Transition) -> Any:
        """Update `live` after one step."""
        return live

    def absorb(self, stats: Any, live: Any, transitions: Transition, valid: jax.Array) -> Any:
        """Add the `valid` [B] transitions to `stats`, with the same result however batched."""
        return stats

    def out_of_room(self, live: Any) -> jax.Array:
        """Whether something was left out of a table of fixed size."""
        return jnp.array(False)

    def exploit(self, live: Any, stats: Any, t: jax.Array) -> Any:
        """A `live` with which `act` does what looks best, without optimism."""
        raise NotImplementedError


class Agent(Pytree):
    """The settings of an algorithm: what users construct."""

    is_episodic: ClassVar[bool] = False
    revision: ClassVar[int] = 1  # raised whenever its numbers change: see docs/code.md

    @property
    def needs_total_steps(self) -> bool:
        return False

    def notes(self) -> list[str]:
        """What a reader must know of the resolved settings, to compare results."""
        return []

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        """Fill in the unset fields, which fixes every shape, or refuse the problem."""
        raise NotImplementedError

    def learner(self, spec: Spec) -> Learner:
        """The learner of resolved settings. Tables that all seeds share are built here."""
        raise NotImplementedError


def scale_note(what: str, scale: Scalar) -> list[str]:
    """For `Agent.notes`: nothing at the default scale."""
    return [] if scale == 1 else [f"{what} × {scale:g}"]
