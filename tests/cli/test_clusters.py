"""Against the real submitit, with scripts in place of Slurm's commands."""

import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from uccrl_jax.cli import arguments, commands, main
from uccrl_jax.sweeps import clusters

pytest.importorskip("submitit")
EXPERIMENT = 'seeds = 2\nsteps = 2e9\nout = "out"\n[agent.uccrl]\ncells = 2\n'


@pytest.fixture
def submit(tmp_path, slurm):
    """Returns the exit status."""
    (tmp_path / "e.toml").write_text(EXPERIMENT)

    def call(*words):
        with pytest.raises(SystemExit) as exit_:
            main(["submit", str(tmp_path / "e.toml"), *words])
        return exit_.value.code

    return call


def queued(folder):
    """The batch script, and the first job."""
    logs = folder / "out" / "logs"
    return next(logs.glob("*.sh")).read_text(), pickle.loads(min(logs.glob("*.pkl")).read_bytes())


def test_the_manuals_example_asks_for_a_gpu_and_cores(submit, tmp_path):
    page = (Path(__file__).parents[2] / "docs/how-to/clusters.md").read_text(encoding="utf-8")
    options = page.split(".toml --jobs 8")[1].split("```")[0].replace("\\", "")
    assert submit("--jobs", "2", *options.split()) == 0
    script, job = queued(tmp_path)
    assert {"--gpus-per-node=1", "--cpus-per-task=4", "--time=120"} <= set(script.split())
    assert job._timeout_countdown == clusters.REQUEUES


@pytest.mark.parametrize(
    ("typed", "minutes"),
    [
        ("02:00:00", 120),
        ("48:00:00", 2880),
        ("90", 90),
        ("10:30", 11),
        ("1-12", 2160),
        ("1-0:30", 1470),
    ],
)
def test_slurms_times_become_minutes(submit, tmp_path, typed, minutes):
    options = "--option", f"slurm_time={typed}", "--option", "max_num_timeout=500"
    assert submit("--jobs", "2", *options) == 0
    script, job = queued(tmp_path)
    assert f"--time={minutes}\n" in script
    assert (job._timeout_min, job._timeout_countdown) == (minutes, 500)


@pytest.mark.parametrize("typed", ["1e3", "2026-01-01", "1_0", "12:30:00"])
def test_slurm_gets_text_as_it_was_typed(typed):
    assert arguments.option(f"slurm-account={typed}") == ("slurm_account", typed)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("tasks_per_node=2", "each shard 2 times"),
        ("slurm_ntasks_per_node=2", "each shard 2 times"),
        ("nodes=3", "each shard 3 times"),
        ("slurm_additional_parameters={ntasks=2}", "each shard 2 times"),
        ("slurm_time=soon", "must be minutes"),
    ],
)
def test_options_that_would_break_a_job_are_refused(submit, tmp_path, option, message, capsys):
    assert submit("--jobs", "2", "--option", option) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "bin" / "sbatch.log").exists()


@pytest.mark.slow
def test_a_pre_empted_job_saves_and_is_queued_again(submit, tmp_path):
    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert job.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)

    assert submit("--jobs", "2") == 0
    slurm = {"SUBMITIT_EXECUTOR": "slurm", "SLURM_JOB_ID": "8"}
    slurm |= {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0"}
    command = [sys.executable, "-m", "submitit.core._submit", tmp_path / "out" / "logs"]
    with (
        (log := tmp_path / "log").open("w") as file,
        subprocess.Popen(command, env=os.environ | slurm, stderr=file) as job,
    ):
        try:
            wait_until(lambda: list(tmp_path.glob("out/shard-1-of-2/checkpoints/*.npz")))
            job.send_signal(signal.SIGTERM)
            wait_until(lambda: "Stopped" in log.read_text())
            time.sleep(1)
            job.send_signal(signal.SIGUSR2)
            job.wait(60)
        finally:
            job.kill()
    assert (tmp_path / "bin" / "scontrol.log").read_text() == "requeue 7_0\n"


@pytest.mark.parametrize(
    ("visible", "jobs", "each", "expected"),
    [
        ("4,5,6,7", 2, None, ["4,5", "6,7"]),
        ("0,1", 3, None, ["0", "1", "0"]),
        ("0,1,2,3", 2, 1, ["0", "1"]),
        ("0,1", 2, 0, ["", ""]),
        ("", 2, None, ["", ""]),
    ],
)
def test_local_jobs_share_out_the_gpus(visible, jobs, each, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert clusters.share_gpus(jobs, each) == expected


def test_jobs_on_one_gpu_divide_its_memory_unless_the_user_has(monkeypatch):
    def fractions(*shares):
        return {job.get("XLA_CLIENT_MEM_FRACTION") for job in clusters.gpu_variables(shares)}

    assert fractions("0", "1", "0") == {"0.375"}
    assert fractions("0,1", "2,3") == fractions("", "") == {None}
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.1")
    assert fractions("0", "0") == {None}


def test_the_schedule_reaches_each_jobs_sweep(submit, tmp_path, monkeypatch):
    def sweep(schedule, shard, **others):
        raise InterruptedError(f"{schedule} {shard}")

    assert submit("--jobs", "2", "--schedule", "lane") == 2
    assert submit("--jobs", "2", "--schedule", "Lanes") == 0
    monkeypatch.setattr(commands, "sweep", sweep)
    with pytest.raises(InterruptedError, match=r"lanes \(1, 2\)"):
        queued(tmp_path)[1].result()


@pytest.mark.slow
def test_a_local_job_sees_its_own_gpu(tmp_path, monkeypatch):
    def task(index):
        (tmp_path / str(index)).write_text(os.environ["CUDA_VISIBLE_DEVICES"])

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "queue.py").write_text("raise RuntimeError('this is not the standard queue')")
    for job in clusters.submit(task, 2, tmp_path / "logs", "local", {}):
        job.wait()
    assert [(tmp_path / name).read_text() for name in "12"] == ["2", "3"]
