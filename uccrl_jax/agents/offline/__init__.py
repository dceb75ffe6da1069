"""Learners that fit a policy to a batch of transitions."""

from uccrl_jax.agents.offline.kbrl import fit_kbrl
from uccrl_jax.agents.offline.kbsf import fit_kbsf

__all__ = ["fit_kbrl", "fit_kbsf"]
