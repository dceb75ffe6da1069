"""The learners of the leaderboard, and the settings that tuning may try for each."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from uccrl_jax import agents
from uccrl_jax.agents.base import Agent
from uccrl_jax.core import checks
from uccrl_jax.sweeps.points import changed, settings_of

SCALES = 2, 1, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01
BUDGET = len(SCALES)
"""The most settings that tuning may try for one learner."""


class Entrant(NamedTuple):
    label: str
    agent: Agent
    grid: Mapping[str, Sequence[object]]  # by setting, the values to try; empty if it is not tuned


def entrant(label: str, agent: Any, grid: Mapping[str, Sequence[object]] | None = None) -> Entrant:
    """Without a grid, the learner's own `tuning_grid` serves, or else `SCALES` for its `scale`."""
    checks.instance(label, agent, Agent, "a subclass of Agent")
    if grid is None:
        grid = getattr(agent, "tuning_grid", {"scale": SCALES} if _has_scale(agent) else {})
    name = f"the tuning_grid of {label}"
    checks.instance(name, grid, Mapping, '{"epsilon": [0.01, 0.1]}')
    for setting, values in grid.items():
        checks.choice(f"setting in {name}", setting, settings_of(agent))
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise ValueError(f"{name} needs a list of values for {setting}, got {values!r}")
        for value in values:  # a bad one is refused now, and not after the others' runs
            changed(agent, {setting: value})
    if (count := math.prod(map(len, grid.values()))) > BUDGET:
        raise ValueError(f"{name} has {count} combinations, but each learner may try {BUDGET}")
    return Entrant(label, agent, grid)


def _has_scale(agent: Agent) -> bool:
    return "scale" in settings_of(agent)


def stock() -> dict[str, Entrant]:
    """The package's learners, by label. The model-free ones spend their budget on two settings."""
    found = [
        entrant("KernelUCRL", agents.KernelUCRL()),
        entrant("UCCRL-KD", agents.UCCRLKD()),
        entrant("UCCRL", agents.UCCRL()),
        entrant("UCRL2B", agents.UCCRL(confidence="bernstein")),
        entrant("UCRL3", agents.UCCRL(confidence="ucrl3")),
        entrant("KL-UCRL", agents.UCCRL(confidence="kl")),
        entrant("SCCAL+", agents.SCCALPlus()),
        entrant("PSRL", agents.PSRL()),
        entrant(
            "OptimisticQ",
            agents.OptimisticQ(),
            {"discount": (0.99, 0.9), "scale": (1, 0.25, 0.05, 0.01)},
        ),
        entrant("Kernel-UCBVI", agents.KernelUCBVI()),
        entrant("KeRNS", agents.KeRNS()),
        entrant("UCBVI", agents.UCBVI()),
        entrant("OptQL", agents.OptQL()),
        entrant("AdaQL", agents.AdaQL()),
        entrant("AdaMB", agents.AdaMB()),
        entrant("LocalUCRL", agents.LocalUCRL()),
        entrant("Sarsa", agents.Sarsa(), {"discount": (0.99, 0.97), "rate": (0.8, 0.5, 0.25, 0.1)}),
        entrant("Uniform", agents.Uniform()),
    ]
    return {one.label: one for one in found}
