"""The bit flags of `Result.status`."""

import enum

import jax
import jax.numpy as jnp


class Status(enum.IntFlag):
    """The bit flags of `result.status`, which say what went wrong in a run.

    Every flag but `NOT_CONVERGED` and `OUT_OF_ROOM` stops the run and clears `result.ok`.

    Attributes:
        BAD_STATE: 1. A state was NaN, outside the box, or not whole on a discrete axis.
        BAD_REWARD: 2. A reward, its mean or `gain_at` was NaN or outside `reward_range`.
        BAD_SETTING: 4. A setting was out of range, and raised no error because it was traced.
        TOO_LONG: 8. A traced `resume`, or an `update`, would have passed 2^31 − 1 steps.
        NOT_CONVERGED: 16. The planner reached its limit on iterations. Its last policy was played.
        BAD_PLAN: 32. A function of your own gave NaN, a negative radius or weight, or masses far
            from summing to 1; or a learner's `due` was still true after a plan.
        BAD_ACTION: 64. A learner chose, or a traced `update` was given, an action that the problem
            lacks.
        OUT_OF_ROOM: 128. A table of the learner's was full: the representatives or samples of
            `KernelUCBVI`, the leaves of `AdaQL` or `AdaMB`, or whatever your `out_of_room` checks.

    Examples:
        >>> Status(64).describe()
        "the action was not one of the problem's"
    """

    BAD_STATE = 1
    BAD_REWARD = 2
    BAD_SETTING = 4
    TOO_LONG = 8
    NOT_CONVERGED = 16
    BAD_PLAN = 32
    BAD_ACTION = 64
    OUT_OF_ROOM = 128

    def describe(self, separator: str = "; ") -> str:
        """Return the meanings of the flags that are set, joined by `separator`."""
        return separator.join(_MEANINGS[flag] for flag in self)


def flag(status: Status, raised: jax.Array) -> jax.Array:
    """`status` as an int32 if `raised`, else 0."""
    return raised.astype(jnp.int32) * int(status)


FATAL = int(~(Status.NOT_CONVERGED | Status.OUT_OF_ROOM))

_MEANINGS = {
    Status.BAD_STATE: "the state was NaN, outside the box, or not whole on a discrete axis",
    Status.BAD_REWARD: "the reward or its mean was NaN or outside reward_range",
    Status.BAD_SETTING: "a traced setting was out of range",
    Status.TOO_LONG: "the run would pass 2^31 - 1 steps",
    Status.NOT_CONVERGED: "the planner ran out of sweeps",
    Status.OUT_OF_ROOM: "the learner ran out of representatives or leaves, or of room for samples",
    Status.BAD_PLAN: (
        "a radius or weight was NaN or negative, masses did not sum to 1, or `due` was still "
        "true after a plan"
    ),
    Status.BAD_ACTION: "the action was not one of the problem's",
}
