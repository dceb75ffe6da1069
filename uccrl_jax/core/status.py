"""The bit flags of `Result.status`."""

import enum

import jax
import jax.numpy as jnp


class Status(enum.IntFlag):
    """The events of a run. The flags in `FATAL` stop it and clear `ok`."""

    BAD_STATE = 1
    BAD_REWARD = 2
    BAD_SETTING = 4
    TOO_LONG = 8
    NOT_CONVERGED = 16
    BAD_PLAN = 32
    BAD_ACTION = 64
    OUT_OF_ROOM = 128

    def describe(self, separator: str = "; ") -> str:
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
