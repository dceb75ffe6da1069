"""Keeping the steps of a stretch of a run, for `Result.window`."""

from collections.abc import Sequence
from typing import Self, TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np

from uccrl_jax.agents.base import Transition
from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree, static
from uccrl_jax.engine.recording import check_whole_episodes
from uccrl_jax.engine.steps import Steps, check_size
from uccrl_jax.envs.spec import Spec

Wanted: TypeAlias = int | Sequence[int] | None
"""As users give it: how many of the last steps, or a pair (start, stop)."""


class Window(Pytree):
    """So many steps from `start` on or, if that is None, the last so many that are taken.

    Those go round a ring, since a run may fail at any step.
    """

    start: chex.Array | np.int32 | None
    size: int = static()

    @classmethod
    def of(cls, wanted: Wanted, spec: Spec, steps: int, now: int | None) -> Self | None:
        """The window of a run that takes `steps` more after `now`, which is None if traced."""
        if wanted is None:
            return None
        checks.refuse_tracer("window", wanted)
        if isinstance(wanted, tuple | list | np.ndarray | jax.Array) and np.shape(wanted) == (2,):
            start = checks.integer("window's start", wanted[0], 0)
            stop = checks.integer("window's stop", wanted[1], start + 1)
            if now is not None and not now <= start < stop <= now + steps:
                raise ValueError(
                    f"window is ({start}, {stop}), but this run goes from {now} to {now + steps}"
                )
            check_whole_episodes("window", np.array([start, stop]), spec.horizon)
            window = cls(np.int32(start), stop - start)
        else:
            last = min(checks.integer("window, unless it is a pair (start, stop),", wanted), steps)
            check_whole_episodes("window", last, spec.horizon)
            window = cls(None, last)
        check_size("a window", window.size, spec, "narrow it, and take the rest with `resume`")
        return window

    def blank(self, spec: Spec) -> Steps:
        """Rows for steps that have not been taken."""
        obs, no = jnp.full(spec.dim, jnp.nan, jnp.float32), jnp.array(False)
        row = Steps(obs, spec.actions.invalid(), obs[0], obs, no, no)
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (self.size, *x.shape)), row)

    def write(self, kept: Steps, block: Transition, count: jax.Array) -> Steps:
        """Keep those of the first `count` of a block's steps [B] that lie in the window."""
        index = jnp.arange(len(block.t), dtype=jnp.int32)
        if self.start is None:
            rows, is_wanted = block.t % self.size, index >= count - self.size
        else:
            rows, is_wanted = block.t - self.start, block.t >= self.start
        rows = jnp.where(is_wanted & (index < count), rows, self.size).astype(jnp.uint32)
        steps = Steps(*block[:4], block.terminated, block.truncated)
        return jax.tree.map(lambda table, x: table.at[rows].set(x, mode="drop"), kept, steps)

    def close(self, kept: Steps, t: jax.Array) -> Steps:
        """The steps in order, in a run that has ended after t of them."""
        if self.start is not None:
            return kept
        return jax.tree.map(lambda x: jnp.roll(x, -(t % self.size), axis=0), kept)
