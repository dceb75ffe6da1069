"""Posterior sampling (Osband, Russo and Van Roy, 2013), on cells and with UCCRL's episodes."""

import chex
import jax
import jax.numpy as jnp

from uccrl_jax.agents.average_reward.base import CellAgent
from uccrl_jax.agents.base import scale_note
from uccrl_jax.core import fields
from uccrl_jax.core.pytree import Scalar
from uccrl_jax.core.random import log_gamma
from uccrl_jax.envs.spec import Spec
from uccrl_jax.estimation.counts import Stats
from uccrl_jax.estimation.partitions import describe_cells
from uccrl_jax.planning import tables
from uccrl_jax.planning.value_iteration import Backup


class PSRL(CellAgent[None], kw_only=True):
    """Posterior sampling on equal cells: each plan is for one draw of the model.

    This is the learner of Osband, Russo and Van Roy (2013), for problems without a horizon. With n
    cells and N visits, it draws masses from Dirichlet(counts + 1/n), and mean rewards from Beta(1 +
    Σr, 1 + N − Σr). It also has `cells`, `max_span` and `max_sweeps` from `CellAgent`, and
    `action_cells` from `GridAgent`.

    Attributes:
        scale: multiplies the spread of the draws, by dividing the counts and sums by its square. It
            may be from 0.001 to 1,000. Default 1. Traced.
    """

    scale: Scalar = fields.number(default=1.0, within="[0.001, 1000]")

    def notes(self) -> list[str]:
        return [*scale_note("spread", self.scale), describe_cells(self.cells)]

    def backup(self, spec: Spec, stats: Stats[None], t: jax.Array, key: chex.PRNGKey) -> Backup:
        size = len(stats.visits)
        wins = stats.rewards.value()[..., None]
        losses = jnp.maximum(stats.visits.astype(jnp.float32)[..., None] - wins, 0)
        counts = stats.counts.reshape(*stats.visits.shape, -1).astype(jnp.float32)
        prior = jnp.full(size + 2, 1 / size, jnp.float32).at[:2].set(1)
        data = jnp.concatenate([wins, losses, counts], axis=-1) / self.scale**2
        drawn = log_gamma(key, prior[None, None] + data)
        rewards = jax.nn.sigmoid(drawn[..., 0] - drawn[..., 1])
        return tables.backup(jax.nn.softmax(drawn[..., 2:]), rewards)
