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
    """The Hölder constants of a problem's rewards and transitions.

    `make_env` takes them in the problem's own units. `env.spec.smoothness` has them with states and
    rewards scaled to [0, 1], and the bounds in `theory` take that. The UCCRL-KD paper's one
    constant L is three constants here, since they are often far apart. All five are required.

    Attributes:
        alpha: the Hölder exponent α, in (0, 1]. Static.
        kappa: the number κ of derivatives that the next state's density has, up to 15. Static.
        reward: L_r, such that |r(s, a) − r(s', a)| ≤ L_r·‖s − s'‖^α. Traced.
        transition: L_s, such that ‖p(·|s, a) − p(·|s', a)‖₁ ≤ L_s·‖s − s'‖^α. Traced.
        density: L_κ, the Hölder constant of the density's κ-th derivative along any one axis of the
            next state. Traced.
    """

    alpha: float = fields.constant(within="(0, 1]")
    kappa: int = fields.integer(low=0, high=MAX_KAPPA)
    reward: Scalar = _holder_constant()
    transition: Scalar = _holder_constant()
    density: Scalar = _holder_constant()

    @property
    def beta(self) -> float:
        """β = κ + α, the density's order of smoothness."""
        return self.kappa + self.alpha
