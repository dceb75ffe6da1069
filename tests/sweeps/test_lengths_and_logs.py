"""What a sweep and `resume` compile for another length of run, and sweeps from logged steps."""

import jax
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import compilations

AGENT, TILT = uj.OptimisticQ(cells=3), uj.envs.CosineTilt()
RNG = np.random.default_rng(0)
LOG = RNG.random(40), RNG.integers(0, 2, 40), RNG.random(40), RNG.random(40)


class Cooling(uj.OptimisticQ):
    """Its length changes a leaf of the resolved learner, and no shape."""

    def resolve(self, spec, total_steps):
        return super().resolve(spec, total_steps)._replace(scale=np.float32(100 / total_steps))


def alone(agent, seed, steps, **more):
    return uj.run(agent, TILT, jax.random.key(seed), steps, **more)


def test_another_length_compiles_nothing_in_a_sweep():
    uj.sweep(AGENT, TILT, 3, 1000)
    with compilations() as compiled:
        found = {steps: uj.sweep(AGENT, TILT, 2, steps) for steps in (1, 150, 70_000)}
    assert not compiled
    for steps, data in found.items():
        result = alone(AGENT, 1, steps)
        np.testing.assert_array_equal(data.t, result.step)
        np.testing.assert_array_equal(data.regret[0, 1], result.regret)


def test_another_length_compiles_nothing_in_resume():
    state = alone(AGENT, 0, 1000).state
    with compilations() as compiled:
        for steps in (1, 30, 199, 770):
            state = (result := uj.resume(state, TILT, steps)).state
            assert result.reward.shape == result.regret_error.shape == (min(steps, 200),)
    assert not compiled
    assert result.reward[-1] == alone(AGENT, 0, 2000).reward[-1]


@pytest.mark.slow
def test_a_length_that_only_sets_a_leaf_is_not_taken_for_another():
    for steps in (100, 1000):
        data = uj.sweep(Cooling(cells=3), TILT, 1, steps, keep_state=True)
        assert data.state.item().agent.scale == np.float32(100 / steps)


def test_a_sweep_from_a_log_equals_runs_from_it(tmp_path):
    envs, logs = {"cold": TILT, "warm": TILT}, {"cold": None, "warm": LOG}
    data = uj.sweep(AGENT, envs, 2, 300, data=logs, out=tmp_path).sel(agent="optimistic-q")
    for label, log in logs.items():
        np.testing.assert_array_equal(
            data.reward.sel(env=label, seed=1), alone(AGENT, 1, 300, data=log).reward
        )
    assert (data.reward[0] != data.reward[1]).any()
    assert "after 40 logged steps" in data.notes.sel(env="warm").item()

    other = {"cold": None, "warm": (LOG[0], 1 - LOG[1], *LOG[2:])}
    for agent in (AGENT, uj.Uniform()):  # a new learner has no point in common with the folder
        with pytest.raises(FileExistsError, match=r"env 'warm'.*data = 40 steps with the digest"):
            uj.sweep(agent, envs, 2, 300, data=other, out=tmp_path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": LOG}, "nothing for the env 'b'"),
        ({"a": LOG, "b": None, "c": LOG}, "label in data"),
        ({"a": None, "b": (*LOG[:2], LOG[2] + 1, LOG[3])}, r"env 'b', data's rewards\[0\]"),
    ],
)
def test_a_bad_log_is_refused_by_name(data, message):
    with pytest.raises(ValueError, match=message):
        uj.sweep(AGENT, {"a": TILT, "b": TILT}, 2, 300, data=data)
