"""The protocol of a learner. A learner brings no loop of its own: the engine calls its methods."""

from collections.abc import Iterable, Mapping
from typing import ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar, cast

import chex
import jax
import jax.numpy as jnp

from uccrl_jax.agents.learned import Learned
from uccrl_jax.core import reprs
from uccrl_jax.core.extensible import Extensible
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.envs.spec import Spec

Memory = TypeVar("Memory")

Seen: TypeAlias = jax.Array
"""The result of `Agent.perceive`. A learner of your own may return a tree of arrays."""


class Transition(NamedTuple):
    """One step of experience, with the states and the reward scaled to [0, 1].

    Attributes:
        obs: the state in which the action was taken, `[d]` float32. Both 0 and 1 can occur.
        action: the action's index, an int32. With a box of actions it is the float32 vector itself,
            except that a `GridAgent` or a `CellAgent` always gets an index into its grid.
        reward: the reward, a float32.
        next_obs: the state to which the step led, `[d]` float32.
        t: the number of steps before this one, including any logged steps of a warm start.
        terminated: whether the task ended. Every later step is then worth `spec.zero_reward`, and
            `next_obs` is the start of the next episode.
        truncated: whether the horizon or a time limit ended the episode. `next_obs` is then where
            the step led, and not where the next episode starts. The last step of a warm start is
            marked truncated, unless it terminated.
        seen: the observation that `act` was given. It equals `obs` unless the learner overrides
            `Agent.perceive`.
    """

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    t: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    seen: Seen


class Agent(Extensible, Generic[Memory]):
    """The base class of every learner: settings as fields, and the algorithm as pure methods.

    A learner that updates at every step defines `init`, `act` and `update`. The other methods are
    optional, and a function that needs a missing one raises an error that names it. JAX must be
    able to trace them. They see states and rewards scaled to [0, 1], whatever the problem's units.

    A learner is a frozen dataclass and a pytree. A *traced* setting can be vmapped, and a new value
    does not compile again. A *static* one is compiled in. Declare them as follows:

    - `x: float = 0.1` is traced, in float32.
    - `x: float = number(default=0.1, within="(0, 1]")` also rejects values outside the interval.
    - `x: int = static(default=16)` is static, as a shape, a name or anything that an `if` reads
      must be.
    - `x = 0.2`, in a subclass, gives an inherited setting a new default.
    - In any other field the arrays are traced. Such a field may hold a function, or a
      `jax.tree_util.Partial` whose arguments are then traced.

    The attributes below are not settings. A subclass overrides them in its body, without an
    annotation.

    Attributes:
        is_episodic: True if the learner takes only problems with a horizon, and False if it takes
            only those without. The default, None, allows both.
        understands_endings: set it to True if the learner treats a termination as the end of the
            task. With the default, False, it is rejected on CartPole and MountainCar by name unless
            they have a `terminal_reward`, since it would have nothing to learn there.
        draws_only_for_ties: set it to True if the learner's actions use the key only to break ties,
            so that its policy may be called without a key. Default False.
        compiles_whole: set it to True if a step reads more than about a kilobyte of tables. A CPU
            then runs the loop over steps as one kernel, where it can. Default False.
        revision: a number to raise whenever the learner's results change, so that a sweep's folder
            or a saved state never mixes two versions of it. Default 1.
        tuning_grid: by setting, the values that `uccrl figures leaderboard` tries when it tunes the
            learner, with at most ten combinations. With the default, None, it tries ten values of
            `scale`, if the learner has that setting.

    Examples:
        >>> class Bandit(Agent):
        ...     rate: float = 0.1
        ...
        ...     def init(self, spec, key):
        ...         return jnp.ones(spec.num_actions)
        ...
        ...     def act(self, spec, means, obs, t, key):
        ...         return means.argmax()
        ...
        ...     def update(self, spec, means, step):
        ...         return means.at[step.action].add(self.rate * (step.reward - means[step.action]))
    """

    is_episodic: ClassVar[bool | None] = None
    understands_endings: ClassVar[bool] = False
    draws_only_for_ties: ClassVar[bool] = False
    compiles_whole: ClassVar[bool] = False
    revision: ClassVar[int] = 1
    tuning_grid: ClassVar[Mapping[str, Iterable[object]] | None] = None

    def init(self, spec: Spec, key: chex.PRNGKey) -> Memory:
        """Return the learner's memory before any step.

        The memory is any pytree of arrays whose shapes and types never change. After a run it is
        `result.state.memory`. By default it is None.

        Args:
            spec: the description of the problem.
            key: a key for any random initial values.
        """
        return cast(Memory, None)

    def act(
        self, spec: Spec, memory: Memory, obs: Seen, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        """Return the action to take: its index, or its vector if the actions are a box.

        Args:
            spec: the description of the problem.
            memory: the result of `init` or of the last `update`.
            obs: the state `[d]`, scaled to [0, 1], or whatever `perceive` returns for it.
            t: the number of steps so far, including any logged ones, as an int32. With a horizon H,
                the stage is `t % H`.
            key: a key for this step alone.
        """
        raise self._missing("act(spec, memory, obs, t, key)", "a run")

    def update(self, spec: Spec, memory: Memory, transition: Transition) -> Memory:
        """Return the memory after one more step. A learner with no memory may leave this out.

        Args:
            spec: the description of the problem.
            memory: the memory before the step.
            transition: the step. In a warm start the logged steps come first, in order, with
                actions that `act` did not choose.
        """
        if jax.tree.leaves(memory):
            raise self._missing("update(spec, memory, transition)", "a learner with a memory")
        return memory

    def greedy(
        self, spec: Spec, memory: Memory, obs: Seen, t: jax.Array, key: chex.PRNGKey
    ) -> jax.Array:
        """Return the action that looks best, without exploring, for `policy` and `plot_policy`.

        The arguments are those of `act`, and the method may draw from its key.
        """
        raise self._missing("greedy(spec, memory, obs, t, key)", "`policy` without optimistic=True")

    def perceive(self, spec: Spec, memory: Memory, obs: jax.Array) -> Seen:
        """Return the observation that `act` gets for a state. By default it is the scaled state.

        Override it to find a state's cell, say. It is called once a step, and `update` finds the
        result in `transition.seen`.

        Args:
            spec: the description of the problem.
            memory: the present memory, which may hold a partition.
            obs: the state `[d]`, in the environment's own units.
        """
        return spec.states.to_unit(obs)

    def resolve(self, spec: Spec, total_steps: int) -> Self:
        """Return the learner with its unset settings chosen, as by `dataclasses.replace`.

        It is called before a run, and may raise an error to reject the problem. The result is
        `state.agent`.

        Args:
            spec: the description of the problem.
            total_steps: the length of the run, including any logged steps.
        """
        return self

    @property
    def needs_total_steps(self) -> bool:
        """Whether `resolve` needs the run's length. By default, whether `resolve` is overridden."""
        return self._overrides(Agent, "resolve")

    def prepare(self, spec: Spec) -> "Agent":
        """Return the resolved learner with any tables that all steps and seeds share.

        The engine calls this outside its loops, and calls the other methods on the result.
        """
        return self

    def out_of_room(self, spec: Spec, memory: Memory) -> jax.Array:
        """Return whether a table of fixed size has overflowed, which sets `Status.OUT_OF_ROOM`."""
        return jnp.array(False)

    def notes(self) -> list[str]:
        """Return a few words on the resolved settings, for the legend of a plot."""
        return []

    def panels(self, spec: Spec, memory: Memory) -> dict[str, jax.Array]:
        """Return more panels for `plot_policy`: by title, an array of values on equal cells."""
        return {}

    def _resolved(self, spec: Spec, total_steps: int) -> Self:
        """Call `resolve`, given the problem's own spec and not the learner's view of it."""
        return self.resolve(spec, total_steps)

    def _view(self, spec: Spec) -> Spec:
        """Return the spec that the resolved learner's methods get, for the problem's own."""
        return spec

    def _needs_total_steps_on(self, spec: Spec) -> str | None:
        """Name the unset settings that need the run's length because of these actions, if any."""
        return None

    def _learned(self, spec: Spec, memory: Memory, stats: object, t: jax.Array) -> Learned:
        """Return the tables for `learned`."""
        raise ValueError(
            f"{type(self).__name__} has no model or values that `learned` knows how to read: all "
            "that it keeps is in state.memory"
        )

    def _summary(self) -> str:
        return reprs.call(type(self).__name__, **reprs.changed_settings(self))

    def _missing(self, method: str, user: str) -> Exception:
        return ValueError(f"{type(self).__name__} has no method {method}, which {user} needs")

    def _overrides(self, base: type, *names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(base, name) for name in names)


def scale_note(what: str, scale: Scalar) -> list[str]:
    """A note of a scale that is not the default, for `Agent.notes`."""
    return [] if scale == 1 else [f"{what} × {scale:g}"]
