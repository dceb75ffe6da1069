import numpy as np
import pytest
import xarray as xr

from uccrl_jax.analysis.agreement import CURVES, agreement, largest_z
from uccrl_jax.analysis.device_check import FAMILIES, SEEDS
from uccrl_jax.analysis.device_check import largest_z as checks_limit

STEPS = [1000, 20_000]


def sweep(**curves):
    """Curves that are not given are 0."""
    values = {x: np.broadcast_to(curves.get(x, 0), (1, SEEDS, len(STEPS))) for x in CURVES}
    variables = {name: (("agent", "seed", "step"), x) for name, x in values.items()}
    return xr.Dataset(variables, {"t": ("step", STEPS)})


def largest(draw, trials):
    """|z| in each trial, where `draw` makes the rewards of the two sweeps."""
    pairs = (draw(np.random.default_rng(trial), (SEEDS, len(STEPS))) for trial in range(trials))
    return np.abs([agreement(sweep(reward=a), sweep(reward=b)).z for a, b in pairs])


@pytest.mark.parametrize("parted", [0.03, 1])
def test_seeds_that_part_raise_few_false_alarms_however_skewed(parted):
    def draw(rng, shape):
        first, other = 100 * rng.lognormal(0, 2, (2, *shape))
        return first, np.where(rng.random(shape) < parted, other, first)

    assert np.mean(largest(draw, 200) > largest_z(len(STEPS), false_alarms=0.1)) <= 0.1


def test_a_shift_of_a_third_of_a_standard_deviation_is_caught_even_if_every_seed_parts():
    def draw(rng, shape):
        return rng.normal([0, 33], 100, shape), rng.normal(0, 100, shape)

    assert np.mean(largest(draw, 100) > checks_limit(len(FAMILIES))) > 0.95


def test_a_common_shift_counts_only_past_rounding_and_is_located():
    assert agreement(sweep(pseudo_regret=[0.05, 1]), sweep())[:2] == (SEEDS, 0)
    found = agreement(sweep(), sweep(episodes=[0, 1]))
    assert found == (0, pytest.approx(-(SEEDS**0.5)), "episodes at step 20,000")


def test_nan_agrees_only_with_nan():
    one = np.zeros((SEEDS, 1))
    one[0] = np.nan
    assert agreement(sweep(reward=one), sweep(reward=one))[:2] == (SEEDS, 0)
    assert agreement(sweep(reward=one), sweep())[:2] == (SEEDS - 1, np.inf)
