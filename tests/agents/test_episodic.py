"""The finite-horizon learners against their authors' code and against plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import SCHEDULES, assert_same_bits, keys, reference, walk
from uccrl_jax.engine.learner import Learner

KEY, ROOMS = jax.random.key(0), uj.envs.TwinRooms()
CASE = reference("rs_kernel_ucbvi_case")
H, BETA = CASE["horizon"], CASE["beta"]
S, A, R, NEXT = (np.array(CASE[name]) for name in ("s", "a", "r", "s_next"))
X, Y = S / [2, 1], NEXT / [2, 1]
SPEC = uj.make_spec(num_actions=4, low=0, high=[2, 1], horizon=H)
KERNEL = {"bandwidth": CASE["bandwidth"], "min_dist": CASE["min_dist"], "max_representatives": 24}


@jax.jit
def feed(state, *columns):
    """Show the learner some transitions, and have it plan."""
    state = jax.lax.scan(lambda state, step: (uj.update(state, *step), None), state, columns)[0]
    return uj.act(state, columns[0][0])[1]


def fed(agent, steps=600):
    return feed(uj.init(agent, SPEC, KEY, 600), S[:steps], A[:steps], R[:steps], NEXT[:steps])


def distances(x, points):
    return np.sqrt(((x[..., None, :] - points) ** 2).sum(-1))


@pytest.mark.slow
def test_the_authors_form_matches_their_code():
    live = jax.device_get(fed(uj.KernelUCBVI(as_published=True, **KERNEL)).live)
    assert live.places.used == 16
    np.testing.assert_allclose(live.places.states[:16] * [2, 1], CASE["representatives"], atol=1e-6)
    weight = live.model.weight.value[:, :16].T
    np.testing.assert_allclose(weight, CASE["N"], rtol=2e-5)
    np.testing.assert_allclose(
        live.model.reward.value[:, :16].T / (BETA + weight), CASE["R_hat"], rtol=2e-5
    )
    np.testing.assert_allclose(live.table[..., :16].transpose(0, 2, 1), CASE["Q"], rtol=2e-5)


def plain_model(steps, forgetting=1.0):
    """Yields each step's representative, and the sums of arrivals, weights and rewards."""
    points, sums = np.zeros((0, 2)), np.zeros((24, 4, 26))
    for t in range(steps):
        pair = []
        for x in (X[t % 600], Y[t % 600]):
            if not len(points) or distances(x, points).min() > CASE["min_dist"]:
                points = np.vstack([points, x])
            pair.append(distances(x, points).argmin())
        sums = sums * (forgetting if t % H == 0 else 1)
        weights = np.exp(-((distances(points[pair[0]], points) / CASE["bandwidth"]) ** 2) / 2)
        weights[weights < 1e-6] = 0
        sums[: len(points), A[t % 600], [24, 25, pair[1]]] += weights[:, None] * [1, R[t % 600], 1]
        yield pair[0], sums


def plain_q(sums, values, left):
    c = BETA + sums[..., 24]
    return (sums[..., 25] + sums[..., :24] @ values) / c + c**-0.5 + (1 + BETA) * left / c


def plain_plan(sums):
    """Q [H, A, M]."""
    table, values = np.zeros((H, 4, 24)), np.zeros(24)
    for stage in reversed(range(H)):
        table[stage] = plain_q(sums, values, H - stage).T
        values = np.minimum(table[stage].max(axis=0), H - stage)
    return table


@pytest.mark.parametrize("forgetting", [1.0, 0.97])
def test_a_plan_every_episode_matches_the_formulas(forgetting):
    *_, (_, sums) = plain_model(600, forgetting)
    table = fed(uj.KeRNS(forgetting=forgetting, **KERNEL)).live.table
    np.testing.assert_allclose(table[..., :16], plain_plan(sums)[..., :16], rtol=5e-5)


def test_it_plans_only_once_some_pairs_visits_have_grown():
    def episode(state, steps):
        state = feed(state, *steps)
        return state, state.live.table

    steps = [np.concatenate([x] * 4).reshape(-1, H, *x.shape[1:]) for x in (S, A, R, NEXT)]
    first = uj.init(uj.KernelUCBVI(growth=0.75, **KERNEL), SPEC, KEY)
    last, tables = jax.device_get(jax.lax.scan(episode, first, steps))

    visits, planned, plans = np.zeros((24, 4)), np.zeros((24, 4)), []
    for t, (source, sums) in enumerate(plain_model(2400)):
        visits[source, A[t % 600]] += 1
        if t % H < H - 1:
            continue
        if ((visits > planned) & (visits >= 1.75 * planned)).any():
            planned, table, in_use = visits.copy(), plain_plan(sums), sums.any(axis=(1, 2))
            plans.append(t)
        np.testing.assert_allclose(tables[t // H][..., in_use], table[..., in_use], rtol=5e-5)
    assert np.diff(plans).max() > len(last.live.log.source)  # so the log filled between two
    assert last.episodes == 2400 // H


def test_a_representative_added_since_the_last_plan_is_explored():
    first, corner = uj.init(uj.KernelUCBVI(growth=0.75, **KERNEL), SPEC, KEY), np.float32([2, 1])
    state = feed(first, S[:5], A[:5], R[:5], np.vstack([NEXT[:4], corner]))
    assert (state.live.places.states[state.live.places.used - 1] == 1).all()
    act = Learner(state.agent, SPEC).act
    actions = jax.jit(jax.vmap(lambda key: act(state.live, jnp.ones(2), state.t, key)))(keys(40))
    assert set(actions.tolist()) == {0, 1, 2, 3}


@pytest.mark.rounding
def test_blocks_of_several_episodes_are_the_steps_of_a_plain_loop():
    env = walk(reset=lambda key: jax.random.uniform(key, (1,)), horizon=3)
    agent, episodes = uj.KernelUCBVI(max_representatives=8, min_dist=0.2, growth=0.5), 500

    def episode(state, _):
        def step(carry, _):
            action, state = uj.act(*carry)
            arrived, reward = env.step(env.noise(state.noise_key), carry[1], action)
            return (uj.update(state, carry[1], action, reward, arrived), arrived), reward

        (state, _), rewards = jax.lax.scan(step, (state, env.reset(state.reset_key)), length=3)
        return state, rewards.sum()

    state, returns = jax.lax.scan(episode, uj.init(agent, env, KEY), length=episodes)
    for schedule in SCHEDULES:
        result = uj.run(agent, env, KEY, 3 * episodes, record=episodes, schedule=schedule)
        np.testing.assert_array_equal(result.episodes, 1 + np.arange(episodes))
        np.testing.assert_allclose(np.diff(result.reward, prepend=0), returns, atol=2e-4)
        assert_same_bits(result.state.live.visits, state.live.visits)
        np.testing.assert_allclose(result.state.live.table, state.live.table, rtol=1e-5)


def test_a_subclasses_own_plan_is_not_bypassed_in_a_batch():
    class Own(uj.KernelUCBVI, kw_only=True):
        def plan(self, *args):
            return super().plan(*args)

    assert Learner(uj.KeRNS(), SPEC).masks_plans
    assert not Learner(Own(), SPEC).masks_plans


def test_only_a_learner_that_skips_plans_has_a_new_revision():
    same = [{"growth": 0}, {"as_published": True}, {"forgetting": 1}, {"form": "greedy"}]
    assert [uj.KernelUCBVI(**settings).revision for settings in same] == [1] * 4
    assert (uj.KeRNS().revision, uj.KeRNS(forgetting=None).revision) == (1, 2)


def test_the_greedy_form_backs_up_where_it_stands():
    values = np.tile(np.arange(H, -1, -1.0)[:, None], 24)
    known = np.zeros((24, 4, 26))
    for t, (source, sums) in enumerate(plain_model(600)):
        stage = t % H
        best = plain_q(known[source], values[stage + 1], H - stage).max()
        values[stage, source] = min(values[stage, source], best)
        known = sums.copy() if stage == H - 1 else known
    assert (values[:H, :16] < values[:H, 16:17]).mean() > 0.5
    np.testing.assert_allclose(
        fed(uj.KernelUCBVI(form="greedy", **KERNEL)).live.table, values, rtol=5e-5
    )


@pytest.mark.parametrize(("as_published", "scale"), [(False, 1), (False, 0), (True, 1)])
def test_the_grid_matches_the_formulas(as_published, scale):
    source, arrival = (np.maximum(np.ceil(x * 5) - 1, 0).astype(int) @ [5, 1] for x in (X, Y))
    counts, rewards = np.zeros((25, 4, 25)), np.zeros((25, 4))
    np.add.at(counts, (source[:200], A[:200], arrival[:200]), 1)
    np.add.at(rewards, (source[:200], A[:200]), R[:200])
    n = np.maximum(counts.sum(-1), 1)
    p = np.where(counts.any(-1, keepdims=True), counts / n[..., None], 1 / 25)
    table, values = (
        fed(uj.UCBVI(cells=5, as_published=as_published, scale=scale), 200).live.table,
        np.zeros(25),
    )
    for stage in reversed(range(H)):
        most = H if as_published else H - stage
        q = rewards / n + p @ values + np.minimum(scale * n**-0.5 + most / n, most)
        values = np.minimum(q.max(axis=1), most)
        np.testing.assert_allclose(table[stage].T, q, rtol=1e-5)


def test_the_theorys_form_matches_the_formulas():
    sigma, scale, l_r, l_p = 150 ** (-1 / 5), 0.05, 0.7, 0.9
    agent = uj.KernelUCBVI(
        form="theory", scale=scale, reward_lipschitz=l_r, transition_lipschitz=l_p
    )
    state, slopes = fed(agent), [l_r * sum(l_p**i for i in range(H - h)) for h in range(H)]
    ahead = np.zeros(150)
    for h in reversed(range(H)):
        x, a = X[h::H], A[h::H]
        w = np.exp(-((distances(x, x) / sigma) ** 2) / 2) * (a[:, None] == a)
        c = BETA + w.sum(axis=1)
        q = w @ (R[h::H] + ahead) / c + scale * (H / np.sqrt(c) + BETA * H / c + slopes[0] * sigma)
        np.testing.assert_allclose(state.live.q[h], q, rtol=2e-5)
        points = Y[(h - 1) % H :: H]
        bounds = q + slopes[h] * distances(points, x)
        at_points = np.stack([bounds[:, a == action].min(axis=1) for action in range(4)], axis=1)
        assert at_points.max() < H - h
        ahead = at_points.max(axis=1)
        np.testing.assert_array_equal(
            uj.policy(state, True)(points * [2, 1], h), at_points.argmax(axis=1)
        )


@pytest.mark.long
def test_learns_the_twin_rooms_with_the_folded_metric():
    agent = uj.KernelUCBVI(metric=ROOMS.folded_metric, max_representatives=192)
    result = uj.run(agent, ROOMS, KEY, 20 * 4000, record=[20 * 3000], schedule="blocks")
    assert result.status == 0
    assert result.state.live.places.used < 180  # the plain metric takes about 300
    exploring = np.diff(result.reward)[0] / 1000
    exploiting = 20 * uj.evaluate(uj.policy(result.state), ROOMS, KEY, 20 * 2000)
    assert 1.5 < exploring < exploiting < 2.95


def test_the_default_distances_are_in_the_metrics_units():
    spec = uj.make_spec(num_actions=2, low=0, high=[100, 20], horizon=2)
    agent = uj.KernelUCBVI(metric=lambda x, y: jnp.abs(x - y).sum()).resolve(spec, 10)
    assert (agent.min_dist, agent.bandwidth) == pytest.approx((5, 2.5))
    assert uj.KernelUCBVI(metric=ROOMS.folded_metric).resolve(
        ROOMS.spec, 20
    ).min_dist == np.float32(0.05)


def test_regret_follows_a_goal_that_moves():
    env = uj.envs.MovingGoal(moves_at=3)
    result = uj.run(uj.UCBVI(cells=2), env, KEY, 8 * 5, schedule="blocks")
    returns = np.diff(result.regret + result.reward, prepend=0)
    np.testing.assert_allclose(returns, [2.355] * 3 + [3.928] * 2, atol=1e-3)


@pytest.mark.slow
def test_running_out_of_representatives_is_reported():
    with pytest.warns(
        RuntimeWarning, match="in 2 of 2 runs the learner ran out of representatives"
    ):
        data = uj.sweep(
            uj.KernelUCBVI(max_representatives=8), ROOMS, 2, episodes=30, keep_state=True
        )
    assert data.ok.all()
    assert (data.status == uj.Status.OUT_OF_ROOM).all()
    assert data.state[0, 0].item().live.places.turned_away > 0
    assert data.episode.values.tolist() == list(range(1, 31))
    np.testing.assert_allclose(
        data.regret + data.reward, np.broadcast_to(2.925 * data.episode, (1, 2, 30)), rtol=1e-3
    )
    assert uj.plot(data).get_xlabel() == "Episode"


@pytest.mark.slow
def test_a_horizon_restarts_the_problem():
    env = walk(
        reset=lambda key: [0.0], step=lambda z, s, a: (s + 0.25, s[0]), horizon=3, optimal_gain=0.25
    )
    result = uj.run(uj.UCBVI(cells=4), env, KEY, 12, schedule="blocks")
    assert result.step.tolist() == [3, 6, 9, 12]
    assert result.episodes.tolist() == [1, 2, 3, 4]
    assert not result.regret.any()
    # The third step is seen to lead to 0.75, in cell 2, and not to the restart.
    arrivals = result.state.live.model.arrivals
    assert (arrivals.used[1], arrivals.successor[0, 1]) == (1, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uj.run(uj.UCBVI(), ROOMS, KEY, 30), "steps has 30, which cuts an episode"),
        (lambda: uj.run(uj.UCBVI(), ROOMS, KEY, 40, record=[10]), "record has 10, which cuts"),
        (lambda: uj.sweep(uj.UCBVI(), ROOMS, 2, 30), "cuts an episode"),
        (lambda: uj.sweep(uj.UCBVI(), ROOMS, 2, 40, episodes=2), "either steps or episodes"),
        (lambda: uj.sweep(uj.UCCRL(), walk(), 2, episodes=2), "no horizon"),
        (lambda: uj.run(uj.KernelUCBVI(form="theory"), ROOMS, KEY, 20 * 2001), "K = 2,000"),
        (
            lambda: uj.run(uj.KernelUCBVI(max_representatives=10**5), ROOMS, KEY, 20),
            "lower max_rep",
        ),
        (
            lambda: uj.run(uj.UCBVI(), ROOMS, KEY, 20, diagnostics=True),
            "UCBVI has no method confidence_set.*which `plot_density` or a run with diagnostics",
        ),
        (lambda: uj.run(uj.KernelUCBVI(metric=jnp.subtract), ROOMS, KEY, 20), "one number"),
        (lambda: uj.KeRNS(form="greedy"), "cannot go with forgetting"),
        (lambda: uj.KernelUCBVI(forgetting=1.1), "forgetting"),
        (lambda: uj.KernelUCBVI(growth=-0.1), "growth"),
        (lambda: uj.KeRNS(growth=0.1), "must be 0 or unset"),
        (lambda: uj.KernelUCBVI(growth=0.1, as_published=True), "must be 0 or unset"),
        (lambda: uj.KernelUCBVI(growth=0.1, form="greedy"), "must be 0 or unset"),
        (lambda: uj.UCBVI(form="theory"), "unknown form"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(ValueError, match=message):
        call()
