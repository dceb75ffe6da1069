"""The layout of a sweep's Dataset."""

import dataclasses
import importlib.metadata
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from uccrl_jax.agents.protocol import Agent
from uccrl_jax.core.functions import name_of
from uccrl_jax.envs.protocol import Env, spec_outline
from uccrl_jax.estimation.kernels import Kernel
from uccrl_jax.experiments.batches import Runs

if TYPE_CHECKING:
    import xarray as xr


def assemble(
    agents: Mapping[str, Agent],
    runs: Mapping[str, Runs],
    env: Env,
    seeds: np.ndarray,
    marks: np.ndarray,
) -> "xr.Dataset":
    import xarray as xr

    variables: dict[str, Any] = {}
    for name in next(iter(runs.values())).values:
        values = np.stack([run.values[name] for run in runs.values()])
        variables[name] = (("agent", "seed", "step")[: values.ndim], values)
    variables["regret_error"] = ("step", marks * float(env.gain_error))
    if any(run.states for run in runs.values()):
        states = np.array([run.states for run in runs.values()], dtype=object)
        variables["state"] = (("agent", "seed"), states)

    settings = [_settings(agents[label], run.agent) for label, run in runs.items()]
    names = dict.fromkeys(name for one in settings for name in one)
    variables |= {name: ("agent", _column([one.get(name) for one in settings])) for name in names}
    horizon = spec_outline(env).horizon
    counted = {} if horizon is None else {"episode": ("step", marks.astype(np.int64) // horizon)}
    return xr.Dataset(
        variables,
        coords={
            "agent": list(runs),
            "seed": seeds.astype(np.int64),
            "step": marks.astype(np.int64),
            **counted,
        },
        attrs={
            "env": env.describe(),
            "optimal_gain": float(env.optimal_gain),
            "device": jax.devices()[0].device_kind,
            "seconds": [run.seconds for run in runs.values()],
            "uccrl_jax_version": importlib.metadata.version("uccrl-jax"),
            "jax_version": jax.__version__,
        },
    )


def _settings(given: Any, resolved: Any) -> dict[str, Any]:
    values = {f.name: _plain(getattr(resolved, f.name)) for f in dataclasses.fields(resolved)}
    notes = resolved.notes()
    if "max_span" in values:
        values["max_span"] = values["max_span"] or None
        values["told_span"] = given.max_span is None and values["max_span"] is not None
        if values["max_span"] is not None:
            notes.append(
                "told the span" if values["told_span"] else f"span ≤ {values['max_span']:g}"
            )
    return values | {"notes": ", ".join(notes)}


def _plain(value: Any) -> Any:
    """A setting as a number or as text."""
    if isinstance(value, tuple):
        return value[0] if len(value) == 1 else "×".join(map(str, value))
    if isinstance(value, np.ndarray | np.floating):
        return float(str(value))  # 0.05, and not float32's 0.05000000074505806
    if callable(value) and not isinstance(value, Kernel):
        return name_of(value)
    return value if value is None or isinstance(value, int | float | str) else repr(value)


def _column(values: list[Any]) -> np.ndarray:
    """One setting of every learner: NaN or "" where a learner has no such setting."""
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values])
    return np.array([math.nan if value is None else value for value in values])
