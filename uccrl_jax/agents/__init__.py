"""The learners. A new one is one file, and its name in the table below."""

from uccrl_jax.agents.average_reward.kernel_ucrl import KernelUCRL
from uccrl_jax.agents.average_reward.optimistic_q import OptimisticQ
from uccrl_jax.agents.average_reward.psrl import PSRL
from uccrl_jax.agents.average_reward.sccal_plus import SCCALPlus
from uccrl_jax.agents.average_reward.uccrl import UCCRL
from uccrl_jax.agents.average_reward.uccrl_kd import UCCRLKD
from uccrl_jax.agents.base import Agent
from uccrl_jax.agents.control.local_ucrl import LocalUCRL
from uccrl_jax.agents.control.sarsa import Sarsa
from uccrl_jax.agents.finite_horizon.ada_mb import AdaMB
from uccrl_jax.agents.finite_horizon.ada_ql import AdaQL
from uccrl_jax.agents.finite_horizon.kernel_ucbvi import KernelUCBVI, KeRNS
from uccrl_jax.agents.finite_horizon.opt_ql import OptQL
from uccrl_jax.agents.finite_horizon.ucbvi import UCBVI
from uccrl_jax.agents.reference import FixedPolicy, Uniform

BY_NAME: dict[str, type[Agent]] = {
    "uccrl-kd": UCCRLKD,
    "uccrl": UCCRL,
    "kernel-ucrl": KernelUCRL,
    "sccal-plus": SCCALPlus,
    "psrl": PSRL,
    "optimistic-q": OptimisticQ,
    "local-ucrl": LocalUCRL,
    "sarsa": Sarsa,
    "kernel-ucbvi": KernelUCBVI,
    "kerns": KeRNS,
    "ucbvi": UCBVI,
    "opt-ql": OptQL,
    "ada-ql": AdaQL,
    "ada-mb": AdaMB,
    "uniform": Uniform,
    "fixed-policy": FixedPolicy,
}
