"""The report of `uccrl check-device`, in Markdown, printed a row at a time."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor

import jax
import typer

from uccrl_jax.analysis import device_check
from uccrl_jax.analysis.device_check import Failure
from uccrl_jax.sweeps import sizes, workers
from uccrl_jax.sweeps.store.manifest import provenance


def check(learners: Sequence[str], timed: Sequence[str]) -> bool:
    """Print the report, and return whether all is well."""
    began = time.perf_counter()
    _show_device()
    with device_check.reference_process() as reference:
        faults = _show_comparisons(learners, reference) + _show_timings(timed, reference)
    verdict = "Failed" if faults else "Passed"
    typer.echo(f"\n**{verdict}**, in {time.perf_counter() - began:.0f} s.")
    for fault in faults:
        typer.echo(f"- {fault}")
    return not faults


def _show_device() -> None:
    try:
        device, *others = jax.local_devices()
    except (RuntimeError, AssertionError) as error:  # the latter, if a platform has no plugin
        raise ValueError(
            f"JAX has no device, with JAX_PLATFORMS={os.environ.get('JAX_PLATFORMS', '')}: install "
            f"the extra cuda, cuda12 or tpu, or set it to cpu. {error}".strip()
        ) from error
    about = provenance()
    facts = {"Device": device.device_kind + f", the first of {len(others) + 1}" * bool(others)}
    if (limit := sizes.memory_limit(device)) is not None:
        facts["Memory for JAX"] = f"{limit / 1e9:.1f} GB"
        facts["Platform"] = " ".join(device.client.platform_version.split())
    facts["CPU"] = f"{about['machine']}, {workers.cores()} cores"
    facts["Versions"] = ", ".join(
        f"{name} {about[f'{name}_version']}"
        for name in ("uccrl_jax", "jax", "jaxlib", "numpy", "python")
    )
    if flags := os.environ.get("XLA_FLAGS"):
        facts["XLA_FLAGS"] = f"`{flags}`"
    _header("uccrl check-device", "")
    for name, value in facts.items():
        _row(name, value)
    if device.platform == "cpu":
        typer.echo(
            '\nJAX sees no accelerator. So this checks the accelerator\'s schedule, "lanes", on '
            'the CPU, and the reference is "blocks".'
        )
    else:
        typer.echo('\nThe device runs the schedule "lanes". The reference is "blocks" on the CPU.')


def _show_comparisons(learners: Sequence[str], reference: Executor) -> list[str]:
    limit, faults = device_check.largest_z(len(learners)), []
    typer.echo(
        f"Each learner has the same {device_check.compared_seeds():,} seeds in both. Their "
        f"statistics differ if |z| > {limit:.2f}, which rounding alone causes in at most "
        f"{device_check.FALSE_ALARMS:.1%} of checks.\n"
    )
    columns = "Mean reward", "Reference", "Equal seeds", "z", "Repeats", "Resumes", "First run, s"
    _header("Learner", "Steps", *columns, "Result")
    for found in device_check.compare([*map(device_check.case, learners)], reference):
        cells = ["-"] * len(columns)
        if not isinstance(found, Failure):
            cells = [
                *(f"{reward:,.2f}" for reward in found.rewards),
                f"{found.agreement.equal_seeds:,}",
                f"{found.agreement.z:+z.1f}",
                *("yes" if holds else "NO" for holds in (found.repeats, found.resumes)),
                f"{found.seconds:.0f}",
            ]
        own = device_check.faults(found, limit)
        _row(found.case.name, f"{found.case.steps:,}", *cells, "FAILED" if own else "ok")
        faults += [f"{found.case.name}: {fault}" for fault in own]
    return faults


def _show_timings(learners: Sequence[str], reference: Executor) -> list[str]:
    faults = []
    typer.echo()
    _header("Timed sweep", "On", "Seeds × steps", "Seconds", "Million steps per second")
    for name in learners:
        found = device_check.timings(device_check.case(name, is_timed=True), reference)
        if isinstance(found, Failure):
            _row(name, "-", "-", "-", "FAILED")
            faults.append(f"{name}, timed: {found.cause}")
            continue
        for where, (case, seeds, seconds) in zip(("device", "reference"), found, strict=True):
            speed = seeds * case.steps / seconds / 1e6
            rounded = f"{speed:,.0f}" if speed >= 100 else f"{speed:.3g}"
            _row(name, where, f"{seeds:,} × {case.steps:,}", f"{seconds:.2f}", rounded)
    return faults


def _header(*names: str) -> None:
    _row(*names)
    typer.echo("|---" * len(names) + "|")


def _row(*cells: str) -> None:
    typer.echo(f"| {' | '.join(cells)} |")
