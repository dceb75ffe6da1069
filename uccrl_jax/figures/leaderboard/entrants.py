"""The learners of the leaderboard, and the settings that tuning tries for each."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from uccrl_jax import agents
from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.sweeps.points import changed, plain, settings_of

SCALES = 2, 1, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01, 0.003, 0.001
BUDGET = len(SCALES)
"""The most settings that tuning may try for one learner."""


class Entrant(NamedTuple):
    label: str
    agent: Agent
    candidates: dict[str, Agent]  # for tuning, by their settings in words; empty if it has none


def entrant(label: str, agent: Any) -> Entrant:
    """The candidates come from the learner's `tuning_grid`, or else from `SCALES`."""
    checks.instance(label, agent, Agent, "a subclass of Agent")
    grid = _grid(label, agent)
    candidates = {}
    for values in itertools.product(*grid.values()) if grid else ():
        setting = dict(zip(grid, values, strict=True))
        words = ", ".join(f"{name}={plain(x)}" for name, x in setting.items())
        try:
            candidates[words] = changed(agent, setting)
        except ValueError as error:
            raise ValueError(
                f"{label} cannot be tuned with {words}, since {error}: give its class a "
                "tuning_grid of valid values"
            ) from None
    return Entrant(label, agent, candidates)


def _grid(label: str, agent: Agent) -> dict[str, list[object]]:
    if agent.tuning_grid is None:
        return {"scale": list(SCALES)} if "scale" in settings_of(agent) else {}
    name = f"the tuning_grid of {label}"
    checks.instance(name, agent.tuning_grid, Mapping, '{"epsilon": [0.01, 0.1]}')
    grid = {}
    for setting, values in agent.tuning_grid.items():
        checks.choice(f"setting in {name}", setting, settings_of(agent))
        is_list = isinstance(values, Iterable) and not isinstance(values, str)
        grid[setting] = list(values) if is_list else []
        if not grid[setting]:
            raise ValueError(f"{name} needs a list of values for {setting}, got {values!r}")
    if (count := math.prod(map(len, grid.values()))) > BUDGET:
        raise ValueError(f"{name} has {count} combinations, but each learner may try {BUDGET}")
    return grid


def stock() -> dict[str, Entrant]:
    """The package's learners, by label."""
    found = {
        "KernelUCRL": agents.KernelUCRL(),
        "UCCRL-KD": agents.UCCRLKD(),
        "UCCRL": agents.UCCRL(),
        "UCRL2B": agents.UCCRL(confidence="bernstein"),
        "UCRL3": agents.UCCRL(confidence="ucrl3"),
        "KL-UCRL": agents.UCCRL(confidence="kl"),
        "SCCAL+": agents.SCCALPlus(),
        "PSRL": agents.PSRL(),
        "OptimisticQ": agents.OptimisticQ(),
        "Kernel-UCBVI": agents.KernelUCBVI(),
        "KeRNS": agents.KeRNS(),
        "UCBVI": agents.UCBVI(),
        "OptQL": agents.OptQL(),
        "AdaQL": agents.AdaQL(),
        "AdaMB": agents.AdaMB(),
        "LocalUCRL": agents.LocalUCRL(),
        "Sarsa": agents.Sarsa(),
        "Uniform": agents.Uniform(),
    }
    return {label: entrant(label, agent) for label, agent in found.items()}
