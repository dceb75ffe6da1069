"""The learners. A new one is one file, and its name in the table below."""

from uccrl_jax.agents.kernel_ucbvi import KernelUCBVI, KeRNS
from uccrl_jax.agents.kernel_ucrl import KernelUCRL
from uccrl_jax.agents.protocol import Agent
from uccrl_jax.agents.psrl import PSRL
from uccrl_jax.agents.sccal_plus import SCCALPlus
from uccrl_jax.agents.ucbvi import UCBVI
from uccrl_jax.agents.uccrl import UCCRL
from uccrl_jax.agents.uccrl_kd import UCCRLKD

BY_NAME: dict[str, type[Agent]] = {
    "uccrl-kd": UCCRLKD,
    "uccrl": UCCRL,
    "kernel-ucrl": KernelUCRL,
    "sccal-plus": SCCALPlus,
    "psrl": PSRL,
    "kernel-ucbvi": KernelUCBVI,
    "kerns": KeRNS,
    "ucbvi": UCBVI,
}
