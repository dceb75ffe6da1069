"""Optimistic reinforcement learning in continuous state spaces, in JAX."""

from uccrl_jax.core import imports as _imports

with _imports.without_collecting():
    from uccrl_jax import envs
    from uccrl_jax.agents import (
        PSRL,
        UCBVI,
        UCCRL,
        UCCRLKD,
        AdaMB,
        AdaQL,
        FixedPolicy,
        KernelUCBVI,
        KernelUCRL,
        KeRNS,
        LocalUCRL,
        OptimisticQ,
        OptQL,
        Sarsa,
        SCCALPlus,
        Uniform,
    )
    from uccrl_jax.agents.average_reward.base import CellAgent
    from uccrl_jax.agents.base import Agent, Transition
    from uccrl_jax.agents.grid_agent import GridAgent
    from uccrl_jax.agents.offline import fit_kbrl, fit_kbsf
    from uccrl_jax.agents.planning_agent import ConfidenceSet, PlanningAgent, PlanSummary
    from uccrl_jax.analysis.inspection import plot_density, plot_policy
    from uccrl_jax.analysis.partitions import plot_partition
    from uccrl_jax.analysis.plots import plot
    from uccrl_jax.analysis.ranking import rank
    from uccrl_jax.analysis.reports import compare, exponents, report
    from uccrl_jax.analysis.tables import to_latex, to_markdown
    from uccrl_jax.analysis.thresholds import first_reached, steps_to_reach
    from uccrl_jax.analysis.tuning import tune
    from uccrl_jax.core import theory
    from uccrl_jax.core.fields import number
    from uccrl_jax.core.pytree import static
    from uccrl_jax.core.smoothness import Smoothness
    from uccrl_jax.core.status import Status
    from uccrl_jax.core.version import __version__
    from uccrl_jax.engine.conformance import check_agent
    from uccrl_jax.engine.episodes import episode_returns
    from uccrl_jax.engine.gymnasium_loop import run_gymnasium
    from uccrl_jax.engine.learned import learned
    from uccrl_jax.engine.policies import evaluate, policy
    from uccrl_jax.engine.run import resume, run
    from uccrl_jax.engine.state import Result
    from uccrl_jax.engine.stepwise import act, init, update
    from uccrl_jax.envs.adapters.gymnax import from_gymnax
    from uccrl_jax.envs.base import Env
    from uccrl_jax.envs.check import check_env
    from uccrl_jax.envs.gains.certified import certified_gain
    from uccrl_jax.envs.gains.estimated import estimated_gain
    from uccrl_jax.envs.make_env import make_env
    from uccrl_jax.envs.spec import Spec, make_spec
    from uccrl_jax.estimation import kernels
    from uccrl_jax.estimation.bandwidths import select_bandwidth
    from uccrl_jax.estimation.binned import BinnedKDE
    from uccrl_jax.estimation.kde import kde
    from uccrl_jax.figures import figure
    from uccrl_jax.planning.extended import extended_value_iteration
    from uccrl_jax.saving.states import load_policy, load_state, save
    from uccrl_jax.sweeps.store.merging import merge
    from uccrl_jax.sweeps.store.storage import load
    from uccrl_jax.sweeps.sweep import SweepError, sweep

__all__ = [
    "PSRL",
    "UCBVI",
    "UCCRL",
    "UCCRLKD",
    "AdaMB",
    "AdaQL",
    "Agent",
    "BinnedKDE",
    "CellAgent",
    "ConfidenceSet",
    "Env",
    "FixedPolicy",
    "GridAgent",
    "KeRNS",
    "KernelUCBVI",
    "KernelUCRL",
    "LocalUCRL",
    "OptQL",
    "OptimisticQ",
    "PlanSummary",
    "PlanningAgent",
    "Result",
    "SCCALPlus",
    "Sarsa",
    "Smoothness",
    "Spec",
    "Status",
    "SweepError",
    "Transition",
    "Uniform",
    "__version__",
    "act",
    "certified_gain",
    "check_agent",
    "check_env",
    "compare",
    "envs",
    "episode_returns",
    "estimated_gain",
    "evaluate",
    "exponents",
    "extended_value_iteration",
    "figure",
    "first_reached",
    "fit_kbrl",
    "fit_kbsf",
    "from_gymnax",
    "init",
    "kde",
    "kernels",
    "learned",
    "load",
    "load_policy",
    "load_state",
    "make_env",
    "make_spec",
    "merge",
    "number",
    "plot",
    "plot_density",
    "plot_partition",
    "plot_policy",
    "policy",
    "rank",
    "report",
    "resume",
    "run",
    "run_gymnasium",
    "save",
    "select_bandwidth",
    "static",
    "steps_to_reach",
    "sweep",
    "theory",
    "to_latex",
    "to_markdown",
    "tune",
    "update",
]
