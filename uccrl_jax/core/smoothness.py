"""The constants of the paper's Assumptions 1 to 3."""

from uccrl_jax.core import checks
from uccrl_jax.core.pytree import Pytree, Scalar, static

MAX_KAPPA = 15


class Smoothness(Pytree):
    """How smooth a problem is. The paper's one L is three constants, often far apart.

    Attributes:
        alpha: the Hölder exponent α, in (0, 1].
        kappa: the number κ of derivatives that the density of the next state has.
        reward: L_r, with |r(s,a) − r(s',a)| ≤ L_r·‖s − s'‖^α.
        transition: L_s, with ‖p(·|s,a) − p(·|s',a)‖₁ ≤ L_s·‖s − s'‖^α.
        density: L_κ, the Hölder constant of the density's κ-th derivative along any one axis.
    """

    alpha: float = static()
    kappa: int = static()
    reward: Scalar
    transition: Scalar
    density: Scalar

    def __post_init__(self) -> None:
        self._set(
            alpha=checks.constant("alpha", self.alpha, "(0, 1]"),
            kappa=checks.integer("kappa", self.kappa, 0, MAX_KAPPA),
            reward=checks.number("smoothness.reward", self.reward, "[0, inf)"),
            transition=checks.number("smoothness.transition", self.transition, "[0, inf)"),
            density=checks.number("smoothness.density", self.density, "[0, inf)"),
        )

    @property
    def beta(self) -> float:
        return self.kappa + self.alpha
