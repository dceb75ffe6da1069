"""Cell masses from binned counts, at a fixed ladder of bandwidths."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from uccrl_jax.core.compiler import tuned
from uccrl_jax.core.compiler.arrays import at
from uccrl_jax.core.compiler.batching import rows_together

LEVELS = 32
_GROUP = 8


class Smoother(NamedTuple):
    """The constants of UCCRL-KD's kernel estimate, at each of several bandwidths.

    In `context.smoothing` each constant is `[S, A]`, at that pair's own bandwidth. Below, w is the
    vector of masses that one sample gives to the n cells.

    Attributes:
        bandwidth: h, in the unit box. At 0 the estimate is the histogram.
        weights: for each axis, the smoothing matrices at L bandwidths, `[L, bins, cells]`. It is
            empty in `context.smoothing`.
        l1_norm: C0 = sup ‖w‖₁.
        variance: n·sup ‖w‖₂², less 1 if the masses add up to 1.
        bias: B·h^β. Multiplied by L_κ, it bounds the L1 bias of smoothing. It is 0 unless the
            learner has `bandwidth="bound"`.
        binning: V, a bound on the L1 bias of counting in bins.
        teeth: m. The estimate is as accurate as a histogram of m cells, up to the factor C.
        comb_norm: C.
    """

    bandwidth: jax.Array
    weights: tuple[jax.Array, ...]
    l1_norm: jax.Array
    variance: jax.Array
    bias: jax.Array
    binning: jax.Array
    teeth: jax.Array
    comb_norm: jax.Array

    def at(self, level: jax.Array) -> "Smoother":
        """The constants at each of some levels, without the matrices."""
        return jax.tree.map(lambda x: x.at[level].get(mode="clip"), self._replace(weights=()))

    def matrices(self, level: jax.Array | int) -> list[jax.Array]:
        return [weights[level] for weights in self.weights]

    def refresh(
        self,
        masses: jax.Array,
        counts: jax.Array,
        samples: jax.Array,
        level: jax.Array,
        stale: jax.Array,
    ) -> jax.Array:
        """Recompute the `stale` [R] rows of masses [R, n], each at its own level [R].

        `samples` [R] has the sums of the counts. Few rows change in an episode, and those that
        share a level share a matrix product, under `vmap` with those of other seeds too.
        """
        return rows_together(_refresh, self.weights, masses, counts, samples, level, stale)


def _refresh(
    seeds: int,
    weights: tuple[jax.Array, ...],
    masses: jax.Array,
    counts: jax.Array,
    samples: jax.Array,
    level: jax.Array,
    stale: jax.Array,
) -> jax.Array:
    rows, size = len(masses), max(_GROUP, seeds)  # a CPU's lanes round as one seed does
    by_level = tuned.sort(jnp.where(stale, level, LEVELS), LEVELS)
    levels, order = (jnp.pad(x, (0, size), constant_values=-1) for x in by_level)
    count = stale.sum(dtype=jnp.int32)

    def smooth_level(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        own = at(levels, carry[0])
        matrices = [axis[own] for axis in weights]  # a copy, which costs as much as a product

        def smooth_group(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            done, masses = carry
            group, wanted = (lax.dynamic_slice_in_dim(x, done, size) for x in (order, levels))
            some, total = (x.at[group].get(mode="clip") for x in (counts, samples))
            fresh = smooth(some, matrices) / total[:, None]
            masses = masses.at[jnp.where(wanted == own, group, rows)].set(fresh, mode="drop")
            return done + (wanted == own).sum(dtype=jnp.int32), masses

        # Under `vmap` this runs for members that are done too, so it must stop at `count`.
        return lax.while_loop(
            lambda c: (c[0] < count) & (at(levels, c[0]) == own), smooth_group, carry
        )

    return lax.while_loop(lambda c: c[0] < count, smooth_level, (jnp.int32(0), masses))[1]


def smooth(counts: jax.Array, matrices: list[jax.Array]) -> jax.Array:
    """[R, n]: rows of counts [R, *slots], shared out among the cells axis by axis."""
    shared = counts.astype(jnp.float32)
    for matrix in matrices:
        shared = jnp.tensordot(shared, matrix, (1, 0), precision="highest")
    return shared.reshape(len(counts), -1)
