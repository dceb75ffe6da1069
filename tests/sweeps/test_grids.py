"""Grids for one learner, and values by label."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import uccrl_jax as uj
from uccrl_jax.sweeps.sweep import prepare

TILT, AGENT = uj.envs.CosineTilt(), uj.UCCRL(cells=2)


def test_a_learners_own_grid_adds_labels_and_no_dimension():
    agents = {"v1.0 $x$": AGENT, "v1": uj.UCCRL(cells=2, scale=2)}
    grid = {
        "agent.v1.0 $x$.scale": np.float32([0.3, 1]),
        "env.theta": [0.5],
        "agent.v1.0 $x$.delta": {"usual": 0.05, "loose": 0.5},
    }
    data = uj.sweep(agents, TILT, 1, 3000, record=5, grid=grid)
    settings = [f"scale={s}, delta={d}" for s in ("0.3", "1.0") for d in ("usual", "loose")]
    assert data.reward.dims == ("agent", "env.theta", "seed", "step")
    assert data.agent.values.tolist() == [*(f"v1.0 $x$ ({x})" for x in settings), "v1"]
    assert data.family.values.tolist() == ["v1.0 $x$"] * 4 + ["v1"]
    assert data.setting.values.tolist() == [*settings, ""]
    assert data.delta.values.ravel().tolist() == [0.05, 0.5, 0.05, 0.5, 0.05]

    alone = uj.UCCRL(cells=2, scale=0.3, delta=0.5), uj.envs.CosineTilt(theta=0.5)
    plain = uj.sweep(*alone, 1, 3000, record=5)
    np.testing.assert_array_equal(data.regret[1, 0], plain.regret[0])
    assert not {"family", "setting"} & plain.variables.keys()


def test_a_label_that_a_grid_would_make_again_is_refused():
    with pytest.raises(ValueError, match=r"two labelled 'a \(scale=1\)'"):
        prepare({"a": AGENT, "a (scale=1)": AGENT}, TILT, 10, grid={"agent.a.scale": [1]})


class Descent(uj.Agent):
    optimiser: optax.GradientTransformation = uj.static(default=optax.sgd(1.0))

    def init(self, spec, key):
        return jnp.zeros(spec.num_actions)

    def act(self, spec, means, obs, t, key):
        return means.argmax()

    def update(self, spec, means, step):
        errors = jnp.zeros_like(means).at[step.action].set(means[step.action] - step.reward)
        return means + self.optimiser.update(errors, self.optimiser.init(means))[0]


def test_values_that_read_the_same_go_by_label():
    rates = {rate: optax.sgd(rate) for rate in (0.1, 0.5)}
    with pytest.raises(ValueError, match="as a dict by label"):
        prepare(Descent(), TILT, 10, grid={"agent.optimiser": list(rates.values())})
    found, recipes = prepare(Descent(), TILT, 10, grid={"agent.optimiser": rates}, is_stored=False)
    assert found["axes"]["agent.optimiser"] == [0.1, 0.5]
    assert [x.point.agent.optimiser for x in recipes.values()] == list(rates.values())


def test_callbacks_of_one_name_are_told_apart_by_their_labels():
    class Calling(uj.Agent):
        choose: object = uj.static(default=None)

        def act(self, spec, memory, obs, t, key):
            return jax.pure_callback(self.choose, jax.ShapeDtypeStruct((), jnp.int32))

    grid = {"agent.choose": {"left": lambda: np.int32(0), "right": lambda: np.int32(1)}}
    assert len(prepare(Calling(), TILT, 10, grid=grid, is_stored=False)[1]) == 2
