"""`uccrl check-device` on one small learner, with faults put into the device's side alone."""

import contextlib
import itertools

import jax
import pytest

import uccrl_jax as uj
from uccrl_jax.analysis import device_check
from uccrl_jax.cli import main
from uccrl_jax.sweeps import workers
from uccrl_jax.sweeps.programs import Programs

CASE = device_check.Case("optimistic-q", uj.OptimisticQ(cells=4), uj.envs.CosineTilt(), 2000)


@pytest.fixture(scope="module")
def reference():
    """One process for all the tests. It must find the CPU whatever the user's variable says."""
    with pytest.MonkeyPatch.context() as patch, device_check.reference_process() as process:
        jax.devices()
        patch.setenv("JAX_PLATFORMS", "cuda")
        assert process.submit(jax.default_backend).result() == "cpu"
        patch.undo()
        yield process


@pytest.fixture
def check(reference, monkeypatch, capsys):
    """Returns the exit status and the report."""
    monkeypatch.setattr(
        device_check, "reference_process", lambda: contextlib.nullcontext(reference)
    )
    monkeypatch.setattr(device_check, "case", lambda name, is_timed=False: CASE)
    monkeypatch.setattr(device_check, "FAMILIES", [CASE.name])
    monkeypatch.setattr(device_check, "TIMED", [CASE.name])
    monkeypatch.setattr(device_check, "TIMED_SEEDS_ON_CPU", 8)
    monkeypatch.setattr(workers, "devices", lambda: jax.devices()[:1])

    def run():
        with pytest.raises(SystemExit) as exit_:
            main(["check-device"])
        return exit_.value.code, capsys.readouterr().out

    return run


def wrap(monkeypatch, method, change):
    real = getattr(Programs, method)
    monkeypatch.setattr(Programs, method, lambda *args: change(real(*args)))


@pytest.mark.slow
def test_a_sound_device_passes(check):
    code, report = check()
    assert (code, "**Passed**" in report) == (0, True)
    assert f"jax {jax.__version__}" in report
    assert "JAX sees no accelerator" in report
    assert "| 128 | +0.0 | yes | yes |" in report
    assert "| optimistic-q | reference | 8 × 2,000 |" in report


@pytest.mark.slow
def test_a_learner_that_computes_otherwise_fails(check, monkeypatch):
    def bolder(state):
        return state._replace(agent=state.agent._replace(scale=state.agent.scale * 0.5))

    wrap(monkeypatch, "start", bolder)
    code, report = check()
    assert (code, "| yes | yes |" in report) == (1, True)
    assert report.splitlines()[-1].endswith(" differs")


@pytest.mark.slow
def test_a_checkpoint_that_forgets_fails(check, monkeypatch):
    def forget(state):
        return state._replace(totals=jax.tree.map(jax.numpy.zeros_like, state.totals))

    wrap(monkeypatch, "restore", forget)
    code, report = check()
    assert (code, report.splitlines()[-1]) == (1, "- optimistic-q: a resumed run differs")
    assert "| yes | NO |" in report


@pytest.mark.slow
def test_a_device_that_is_not_repeatable_fails(check, monkeypatch):
    calls = itertools.count()

    def drift(result):
        state, values = result
        return state, values | {"regret": values["regret"] + 1e-3 * next(calls)}

    wrap(monkeypatch, "advance", drift)
    code, report = check()
    assert (code, "- optimistic-q: a repeated run differs" in report) == (1, True)


@pytest.mark.slow
def test_an_error_on_the_device_is_reported(check, monkeypatch):
    def crash(state):
        raise jax.errors.JaxRuntimeError("UNIMPLEMENTED: no such kernel\nand a long dump")

    wrap(monkeypatch, "start", crash)
    code, report = check()
    assert code == 1
    assert report.splitlines()[-2:] == [
        "- optimistic-q: JaxRuntimeError: UNIMPLEMENTED: no such kernel",
        "- optimistic-q, timed: JaxRuntimeError: UNIMPLEMENTED: no such kernel",
    ]


def test_every_learner_has_a_case_that_suits_it():
    assert {*device_check.FAMILIES, *device_check.TIMED} < set(device_check.EVERY_LEARNER)
    for name in device_check.EVERY_LEARNER:
        _, agent, env, steps = device_check.case(name)
        agent.resolve(env.spec, steps)
        assert bool(agent.is_episodic) == (env.spec.horizon is not None)
