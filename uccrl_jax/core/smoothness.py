"""The constants of the paper's Assumptions 1 to 3."""

import dataclasses

from uccrl_jax.core import checks, fields
from uccrl_jax.core.pytree import Pytree, Scalar, field

MAX_KAPPA = 15


def _holder_constant() -> Scalar:
    """Like `fields.number`, with a longer name in errors: "reward" alone would mislead."""

    def check(name: str, value: object) -> Scalar:
        return checks.number(f"smoothness.{name}", value, "[0, inf)")

    return field(dataclasses.MISSING, check, is_number=True)


class Smoothness(Pytree):
    """How smooth a problem is. The paper's one L is three constants, often far apart.

    Attributes:
        alpha: the Hölder exponent α, in (0, 1].
        kappa: the number κ of derivatives that the density of the next state has.
        reward: L_r, with |r(s,a) − r(s',a)| ≤ L_r·‖s − s'‖^α.
        transition: L_s, with ‖p(·|s,a) − p(·|s',a)‖₁ ≤ L_s·‖s − s'‖^α.
        density: L_κ, the Hölder constant of the density's κ-th derivative along any one axis.
    """

    alpha: float = fields.constant(within="(0, 1]")
    kappa: int = fields.integer(low=0, high=MAX_KAPPA)
    reward: Scalar = _holder_constant()
    transition: Scalar = _holder_constant()
    density: Scalar = _holder_constant()

    @property
    def beta(self) -> float:
        return self.kappa + self.alpha
