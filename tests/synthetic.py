"""Datasets like a sweep's, made of given numbers."""

import numpy as np
import xarray as xr

STEPS = np.array([10_000, 100_000, 250_000, 500_000, 1_000_000])


def results(finals, **coords):
    """Of final regrets [*coords, seeds], where NaN is a failed run. ρ* is 0.

    A keyword such as `scale` is the grid's dimension "agent.scale", which every learner has.
    """
    finals = np.asarray(finals, np.float64)
    axes = {k if k in ("env", "agent", "steps") else f"agent.{k}": v for k, v in coords.items()}
    regret = (*axes, "seed", "step"), finals[..., None] * np.sqrt(STEPS / STEPS[-1])
    data = xr.Dataset(
        {"regret": regret, "pseudo_regret": regret, "ok": (regret[0][:-1], ~np.isnan(finals))},
        {**axes, "seed": range(finals.shape[-1]), "step": STEPS, "t": ("step", STEPS)},
    )
    point = data.ok.isel(seed=0, drop=True)
    data["reward"], data["optimal_gain"] = -data.regret, 0.0
    data["notes"] = point.copy(data=np.full(point.shape, "", object))
    for dim in axes:
        if dim.startswith("agent."):
            data[dim.removeprefix("agent.")] = data[dim].broadcast_like(point).astype(float).copy()
    return data


def without_setting(data, agent, name):
    """As if a learner lacked a setting of the shared grid."""
    lacks, dim = data.agent == agent, f"agent.{name}"
    copies = {
        key: x.where(~lacks, x.isel({dim: 0}, drop=True))
        for key, x in data.data_vars.items()
        if dim in x.dims
    }
    return data.assign(copies | {name: data[name].where(~lacks)})


def never_run(data, where):
    """As in a merged folder, which lacks the runs where that is true."""
    missing = where.broadcast_like(data.ok).transpose(*data.ok.dims)
    curves = {name: data[name].where(~missing) for name in ("regret", "pseudo_regret", "reward")}
    return data.assign(curves | {"ok": data.ok & ~missing, "missing": missing})
