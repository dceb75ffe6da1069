"""Run the shards of a sweep as a job array, through submitit."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

CLUSTERS = ("slurm", "local")


def submit(
    task: Callable[[int], None], jobs: int, logs: Path, cluster: str, options: Mapping[str, Any]
) -> list[Any]:
    """Queue `task(1)` to `task(jobs)`. A job that times out is queued again."""
    try:
        import submitit
    except ImportError:
        raise ValueError('submitting needs submitit: pip install "uccrl-jax[slurm]"') from None

    class Resumable(submitit.helpers.Checkpointable):
        def __call__(self, index: int) -> None:
            task(index)

    if cluster == "slurm" and submitit.SlurmExecutor.affinity() < 0:
        raise ValueError("Slurm's commands are not on the PATH: use --cluster local to try it here")
    executor = submitit.AutoExecutor(folder=logs, cluster=cluster)
    try:
        executor.update_parameters(**{"name": "uccrl", "timeout_min": 60, **options})
    except (NameError, AssertionError) as error:
        raise ValueError(f"submitit refuses the options: {error}") from error
    try:
        return list(executor.map_array(Resumable(), range(1, jobs + 1)))
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"the scheduler refused the jobs: {error}") from error
