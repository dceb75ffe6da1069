"""Whether two sweeps of the same seeds differ by more than rounding.

Rounding may send a seed's two runs different ways, but it favours neither. So each difference d is
as likely as −d, and Hoeffding's inequality bounds z = Σd / √Σd², whatever the differences'
distribution: P(|z| > x) ≤ 2 exp(−x²/2). A t-test has no such bound when most of them are 0.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

CURVES = {"reward": 1e-4, "pseudo_regret": 1e-4, "episodes": 0}
"""What is compared, and the difference per step that counts as none.

Rounding can shift every seed the same way by a little, as through the last bits of ρ*.
"""


class Agreement(NamedTuple):
    equal_seeds: int  # whose curves are the same, up to rounding
    z: float  # the largest in size, over the curves and recorded steps
    where: str  # its curve and step


def agreement(first: "xr.Dataset", second: "xr.Dataset") -> Agreement:
    """Compare two sweeps of one point, whose rewards are near 1 in size. A lone NaN gives z = ∞."""
    a, b = (
        np.stack([data[name].values[0] for name in CURVES], axis=1).astype(np.float64)
        for data in (first, second)
    )  # [seeds, curves, steps]
    steps = first.t.values
    is_equal = np.isclose(a, b, rtol=0, atol=np.outer([*CURVES.values()], steps), equal_nan=True)
    differences = np.where(is_equal, 0, a - b)
    with np.errstate(invalid="ignore"):
        z = differences.sum(axis=0) / np.sqrt(np.square(differences).sum(axis=0))
    z = np.where(is_equal.all(axis=0), 0, np.nan_to_num(z, nan=np.inf))
    curve, step = np.unravel_index(np.abs(z).argmax(), z.shape)
    where = f"{[*CURVES][curve]} at step {steps[step]:,}"
    return Agreement(int(is_equal.all(axis=(1, 2)).sum()), float(z[curve, step]), where)


def largest_z(comparisons: int, false_alarms: float) -> float:
    """The |z| that rounding passes in any of so many comparisons with at most this probability."""
    return math.sqrt(2 * math.log(2 * comparisons / false_alarms))
