import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import assert_same_bits, keys, walk
from uccrl_jax.sweeps import batches

pytestmark = pytest.mark.slow

TILT, KEY, AGENT = uj.envs.CosineTilt(), jax.random.key(0), uj.KernelUCRL(cells=32)
RECORD = [1, 700, 701, 2500, 3000]
ASKING = {"gap_regret": True, "window": 3000}  # with five records, so that tests share a program


@pytest.mark.parametrize(("agent", "schedule"), [(AGENT, "blocks"), (uj.UCCRL(cells=3), "lanes")])
def test_it_adds_up_the_gaps_played(agent, schedule):
    asked = uj.run(agent, TILT, KEY, 3000, record=RECORD, schedule=schedule, **ASKING)
    gaps = np.float64(jax.vmap(TILT.action_gap)(*asked.window[:2]))
    np.testing.assert_allclose(asked.gap_regret, gaps.cumsum()[np.array(RECORD) - 1], 1e-6, 1e-7)


def test_asking_changes_nothing_else():
    plain, asked = (
        uj.run(uj.Uniform(), uj.envs.Vortex(), KEY, 3000, gap_regret=x) for x in (False, True)
    )
    assert plain.gap_regret is None
    state = asked.state._replace(gap_total=None)
    assert_same_bits(asked._replace(gap_regret=None, state=state), plain)


@pytest.mark.long
def test_it_has_under_a_third_of_the_spread_of_pseudo_regret():
    runs = [uj.run(AGENT, TILT, key, 2 * 10**6, record=5, **ASKING) for key in keys(12)]
    gaps, pseudo = np.array([[x.gap_regret, x.pseudo_regret] for x in runs])[..., -1].T
    assert gaps.std() < pseudo.std() / 3


def test_it_goes_on_from_a_saved_state(tmp_path):
    whole = uj.run(AGENT, TILT, KEY, 6000, record=5, **ASKING)
    half = uj.run(AGENT, TILT, KEY, 3000, total_steps=6000, record=5, **ASKING)
    uj.save(tmp_path / "state.npz", half.state)
    rest = uj.resume(uj.load_state(tmp_path / "state.npz"), TILT, 3000, record=5, window=3000)
    assert rest.gap_regret[-1] == whole.gap_regret[-1] > half.gap_regret[-1]


def test_gaps_far_above_the_rewards_add_up_exactly_and_a_bad_one_is_nan_for_good():
    def run(gap, bad):
        env = walk(action_gap=lambda state, action, t: jnp.where(t == 2000, bad, gap))
        return uj.run(uj.Uniform(), env, KEY, 3000, record=[2000], gap_regret=True)

    result = jax.vmap(run)(jnp.float32([1e6 + 0.25, 1e-6, 0.5]), jnp.float32([np.nan, -1, -1e-7]))
    expected = np.float32([[2e9 + 500, np.nan], [2e-3, np.nan], [1000, 1499.5]])
    np.testing.assert_allclose(result.gap_regret, expected, rtol=1e-6)
    assert result.ok.all()


def test_it_agrees_with_regret_over_seeds_and_parameters():
    def run(b, key):
        env = uj.envs.SmoothRiver(b=b)
        result = uj.run(uj.Uniform(), env, key, 20_000, record=1, gap_regret=True)
        return result.gap_regret[0], result.regret[0]

    over_seeds = jax.vmap(run, (None, 0))
    gaps, regret = jax.jit(jax.vmap(over_seeds, (0, None)))(jnp.float32([0, 0.1, 0.9]), keys(64))
    difference = np.asarray(gaps - regret)[:2]
    span = 4.8
    assert (abs(difference.mean(axis=1)) < span + 3 * difference.std(axis=1) / 8).all()
    assert (difference.std(axis=1) < 0.02 * np.asarray(regret)[:2].mean(axis=1)).all()
    assert np.isnan(gaps[2]).all()  # swimming up is not optimal, so Q* is unknown


def test_a_sweep_has_nan_where_it_cannot_be_had_and_a_folder_never_mixes(tmp_path):
    settings = {"agents": uj.Uniform(), "env": {"chain": uj.envs.RiverSwim(), "walk": walk()}}
    settings |= {"steps": 2000, "record": 4, "out": tmp_path}
    for index in (1, 2):
        uj.sweep(**settings, seeds=4, shard=(index, 2), gap_regret=True)
    data = uj.merge(tmp_path)
    assert data.gap_regret.sel(env="walk").isnull().all()
    assert (data.gap_regret.sel(env="chain").diff("step") >= 0).all()
    row = uj.report(data, "gap_regret").iloc[0]
    assert row["mean"] == pytest.approx(uj.report(data, "pseudo_regret")["mean"][0], rel=0.1)
    assert row["error"] <= np.spacing(np.float32(row["max"]))  # none of it is that of ρ*
    with pytest.raises(ValueError, match="gap_regret is unknown: walk gives no"):
        uj.plot(data, of="gap_regret")
    with pytest.raises(ValueError, match="run it with gap_regret=True"):
        uj.report(data.drop_vars("gap_regret"), "gap_regret")
    with pytest.raises(FileExistsError, match="it has gap_regret=True"):
        uj.sweep(**settings, seeds=5)


def test_a_stopped_sweep_goes_on_with_each_environments_own_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(batches, "OVERHEADS_A_CHUNK", 0)
    stay = np.ones((1, 2, 1))
    envs = {str(paid): uj.envs.Tabular(stay, np.array([[1, paid]])) for paid in (0.25, 0.5)}
    settings = {"steps": 3000, "record": 4, "out": tmp_path, "gap_regret": True}

    def stop(done, total):
        if done:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        uj.sweep(uj.Uniform(), envs, 2, progress=stop, **settings)
    assert list(tmp_path.glob("checkpoints/*"))
    data = uj.sweep(uj.Uniform(), envs, 2, **settings)
    np.testing.assert_array_equal(data.gap_regret, data.regret)  # as there is only one state
