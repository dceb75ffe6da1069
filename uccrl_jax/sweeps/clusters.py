"""Run the shards of a sweep as a job array, through submitit."""

import collections
import contextlib
import math
import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import jax

from uccrl_jax.core import checks

if TYPE_CHECKING:
    import submitit

CLUSTERS = ("slurm", "local")
REQUEUES = 100
"""How often a job may time out by default. The limit ends one that never reaches a checkpoint."""

_MINUTES = {"slurm": 60, "local": 365 * 24 * 60}
_TASK_COUNTS = ("nodes", "ntasks", "ntasks_per_node", "tasks_per_node")
_FRACTIONS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_DEFAULT_FRACTION = 0.75  # of a GPU's memory, that JAX may take
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")


def submit(
    task: Callable[[int], None], jobs: int, logs: Path, cluster: str, options: Mapping[str, object]
) -> "list[submitit.Job[None]]":
    """Queue `task(1)` to `task(jobs)`. A job that times out or is pre-empted is queued again."""
    try:
        import submitit
    except ImportError:
        raise ValueError('submitting needs submitit: pip install ".[slurm]"') from None

    class Resumable(submitit.helpers.Checkpointable):
        def __call__(self, index: int, variables: dict[str, str]) -> None:
            os.environ.update(variables)
            if cluster == "slurm":
                outlast_sigterm(task, index)
            else:
                task(index)

    if cluster == "slurm" and submitit.SlurmExecutor.affinity() < 0:
        raise ValueError("Slurm's commands are not on the PATH: use --cluster local to try it here")
    parameters, requeues = _parameters(cluster, options)
    variables: list[dict[str, str]] = [{}] * jobs
    if cluster == "local":
        variables = gpu_variables(share_gpus(jobs, parameters.get("gpus_per_node")))
    executor = submitit.AutoExecutor(logs, cluster, **{f"{cluster}_max_num_timeout": requeues})
    try:
        executor.update_parameters(**parameters)
    except (NameError, AssertionError) as error:
        raise ValueError(f"submitit refuses the options: {error}") from error
    try:
        with _safe_path():
            return list(executor.map_array(Resumable(), range(1, jobs + 1), variables))
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"the scheduler refused the jobs: {error}") from error


def outlast_sigterm(task: Callable[[int], None], index: int) -> None:
    """On pre-emption Slurm sends SIGTERM, and only then the signal that queues the job again.

    A sweep saves and exits on the first. So it is started again, to be there for the second.
    """
    while True:
        try:
            return task(index)
        except SystemExit as stop:
            if stop.code != 128 + signal.SIGTERM:
                raise


def share_gpus(jobs: int, each: object) -> list[str]:
    """CUDA_VISIBLE_DEVICES for each local job. submitit would give all none, or the same."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpus = [name for name in visible.split(",") if name.strip()]
    else:
        gpus = [str(i) for i, x in enumerate(jax.local_devices()) if x.platform == "gpu"]
    if each is None:
        each = min(len(gpus), max(1, len(gpus) // jobs))
    each = checks.integer("gpus_per_node, with this machine's GPUs,", each, 0, len(gpus))
    return [
        ",".join(gpus[(job * each + i) % len(gpus)] for i in range(each)) for job in range(jobs)
    ]


def gpu_variables(shares: list[str]) -> list[dict[str, str]]:
    """The environment of each local job. Jobs on one GPU divide its memory among them."""
    jobs_on = collections.Counter(gpu for share in shares for gpu in share.split(",") if gpu)
    memory = {}
    if (most := max(jobs_on.values(), default=1)) > 1 and not os.environ.keys() & _FRACTIONS:
        memory = {_FRACTIONS[0]: f"{_DEFAULT_FRACTION / most:.3g}"}
    return [{"CUDA_VISIBLE_DEVICES": share} | memory for share in shares]


def _parameters(cluster: str, options: Mapping[str, object]) -> tuple[dict[str, object], int]:
    """The arguments of `update_parameters`, and how often to queue a job again."""
    parameters: dict[str, object] = {"name": "uccrl", "timeout_min": _MINUTES[cluster]}
    requeues = REQUEUES
    for key, value in options.items():
        name = key.removeprefix("slurm_")
        if name == "max_num_timeout":
            requeues = checks.integer(key, value, 0)
        elif name in ("time", "timeout_min"):
            # submitit needs whole minutes to tell a time-out from pre-emption.
            parameters["timeout_min"] = _minutes(key, value)
        else:
            parameters[key] = value
        raw = value if name == "additional_parameters" and isinstance(value, dict) else {}
        if "time" in raw:
            raise ValueError(f"give the time as timeout_min, and not in {key}")
        for part, count in {name: value, **raw}.items():
            if part.replace("-", "_") in _TASK_COUNTS and str(count) != "1":
                raise ValueError(
                    f"{part}={count} would run each shard {count} times: a job is one task, so "
                    "raise --jobs, cpus_per_task or gpus_per_node instead"
                )
    return parameters, requeues


def _minutes(key: str, value: object) -> int:
    """Read minutes from any of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (clock := _CLOCK.fullmatch(str(value))):
        raise ValueError(
            f"{key} must be minutes, or a time such as 02:00:00 or 1-12, got {value!r}"
        )
    parts = [int(part) for part in clock[2].split(":")]
    units = (3600, 60, 1) if clock[1] or len(parts) == 3 else (60, 1)
    seconds = 86_400 * int(clock[1] or 0) + sum(
        x * unit for x, unit in zip(parts, units, strict=False)
    )
    return checks.integer(key, math.ceil(seconds / 60))


@contextlib.contextmanager
def _safe_path() -> Iterator[None]:
    """Jobs start with `python -m`, under which a user's queue.py would replace Python's own."""
    is_unset = "PYTHONSAFEPATH" not in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    try:
        yield
    finally:
        if is_unset:
            del os.environ["PYTHONSAFEPATH"]
