"""`sweep`: several learners over many seeds."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from uccrl_jax import agents as learners
from uccrl_jax.agents.protocol import Agent
from uccrl_jax.core import checks
from uccrl_jax.core.status import FATAL, Status
from uccrl_jax.engine import recording
from uccrl_jax.engine.recording import Record
from uccrl_jax.engine.run import check_pair
from uccrl_jax.envs.protocol import Env, spec_outline
from uccrl_jax.experiments import batches, dataset, storage

if TYPE_CHECKING:
    import xarray as xr

MAX_SEEDS = 2**22
MAX_VALUES = 2**28
"""Learners × seeds × recorded steps. At 16 bytes each, that is 4 GiB."""


_REMEDIES = {
    Status.NOT_CONVERGED: "see `unconverged`, and raise max_sweeps",
    Status.OUT_OF_ROOM: "raise max_representatives, min_dist or max_episodes",
}


class SweepError(RuntimeError):
    """Some seeds failed. `data` holds every result, and has been saved if `out` was given."""

    def __init__(self, message: str, data: "xr.Dataset | None" = None) -> None:
        super().__init__(message)
        self.data = data


def sweep(
    agents: Agent | Sequence[Agent] | Mapping[str, Agent],
    env: Env,
    seeds: int | Iterable[int],
    steps: int | None = None,
    *,
    episodes: int | None = None,
    record: Record = 200,
    out: str | os.PathLike[str] | None = None,
    keep_state: bool = False,
    diagnostics: bool = False,
    on_failure: str = "raise",
    progress: Callable[[int, int], None] | None = None,
) -> "xr.Dataset":
    """Run each learner with each seed. Returns a Dataset over (agent, seed, step).

    Args:
        agents: one, a list, or a dict by label. In a list they are labelled like "uccrl-kd".
        env: the environment.
        seeds: the seeds, or how many. Seed i is `jax.random.key(i)`.
        steps: of each run.
        episodes: in place of `steps`, if the environment has a horizon.
        record: as in `run`.
        out: a folder for `results.nc`. One that already holds results is refused.
        keep_state: add the variable `state`, whose items `resume` takes. It is not saved.
        diagnostics: add those of `run`'s diagnostics that are one number a step.
        on_failure: "raise" a `SweepError` after saving, since a mean over seeds would skip the
            failed ones in silence; or "keep" them, as NaN.
        progress: called with the seed-steps done and the total.
    """
    labelled = _labelled(agents)
    numbers = _seeds(seeds)
    for agent in labelled.values():
        check_pair(agent, env)
    horizon = spec_outline(env).horizon
    steps = _steps(steps, episodes, horizon)
    marks = recording.marks(record, 0, steps, horizon)
    checks.choice("on_failure", on_failure, ("raise", "keep"))
    if len(labelled) * len(numbers) * len(marks) > MAX_VALUES:
        raise ValueError(
            f"{len(labelled)} learners × {len(numbers):,} seeds × {len(marks):,} recorded steps "
            f"is over the limit of {MAX_VALUES:,}: lower seeds or record"
        )
    for agent in labelled.values():
        batches.seed_bytes(agent, env, marks, diagnostics)  # refuses a bad learner before any runs
    folder = None if out is None else storage.prepare(out)

    done, total = 0, len(labelled) * len(numbers) * steps

    def report(work: int) -> None:
        nonlocal done
        done += work
        if progress is not None:
            progress(done, total)

    runs = {
        label: batches.run_seeds(agent, env, numbers, marks, keep_state, diagnostics, report)
        for label, agent in labelled.items()
    }
    data = dataset.assemble(labelled, runs, env, numbers, marks)
    if folder is not None:
        storage.save(data, folder)
    for status, remedy in _REMEDIES.items():
        if count := np.count_nonzero(data.status.values & int(status)):
            message = f"in {count:,} of {data.status.size:,} runs {status.describe()}: {remedy}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    if on_failure == "raise" and not data.ok.all():
        kept = "this error's `data`" if folder is None else str(folder)
        raise SweepError(f"{describe_failures(data)}\nAll results are in {kept}.", data)
    return data


def describe_failures(data: "xr.Dataset", most: int = 5) -> str:
    failed = np.argwhere(~data.ok.values)
    lines = [f"{len(failed):,} of {data.ok.size:,} runs failed:"]
    for agent, seed in failed[:most]:
        one = data.isel(agent=agent, seed=seed)
        cause = Status(int(one.status) & FATAL).describe()
        lines.append(
            f"  {one.agent.item()}, seed {int(one.seed)}, step {int(one.failed_at)}: {cause}"
        )
    if len(failed) > most:
        lines.append(f"  and {len(failed) - most:,} more")
    return "\n".join(lines)


def _labelled(agents: Any) -> dict[str, Agent]:
    if isinstance(agents, Mapping):
        pairs = [(str(label), agent) for label, agent in agents.items()]
    else:
        names = {kind: name for name, kind in learners.BY_NAME.items()}
        listed = agents if isinstance(agents, list | tuple) else [agents]
        pairs = [(names.get(type(agent), type(agent).__name__), agent) for agent in listed]
    labels = [label for label, _ in pairs]
    if not labels:
        raise ValueError("agents is empty")
    for label in labels:
        if labels.count(label) > 1:
            raise ValueError(f"agents has two labelled {label!r}: pass a dict of labels to agents")
    return dict(pairs)


def _steps(steps: int | None, episodes: int | None, horizon: int | None) -> int:
    if (steps is None) == (episodes is None):
        raise ValueError("give either steps or episodes")
    if episodes is None:
        return checks.integer("steps", steps)
    if horizon is None:
        raise ValueError("episodes is given, but the environment has no horizon: give steps")
    return horizon * checks.integer("episodes", episodes, high=checks.MAX_STEPS // horizon)


def _seeds(seeds: Any) -> np.ndarray:
    if not isinstance(seeds, Iterable) or getattr(seeds, "ndim", 1) == 0:
        return np.arange(checks.integer("seeds", seeds, high=MAX_SEEDS), dtype=np.uint32)
    listed = list(itertools.islice(seeds, MAX_SEEDS + 1))
    checks.integer("the number of seeds", len(listed), high=MAX_SEEDS)
    # A key keeps only 32 bits of its seed, so a larger one would repeat a smaller.
    numbers = np.array([checks.integer("a seed", s, 0, 2**32 - 1) for s in listed], np.uint32)
    unique, counts = np.unique(numbers, return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"seeds has {unique[counts > 1][0]} more than once")
    return numbers
