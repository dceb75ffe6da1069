"""The tables of docs/explanation/action-pooling.md: `python -m scripts.continuous_actions`.

It takes any of the parts hoop, pooling, inventory and ambulance. All take about 8 minutes
on one core.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj
from scripts.manual import from_manual, heading, row, run_parts
from uccrl_jax.analysis.statistics import mean_interval

STEPS, LAST = 10**6, 10**5
FIRST_SEED = 10_000  # the constants were chosen on lower ones
HOOP = uj.envs.Hoop()


def runs(agent: uj.Agent, env: uj.Env, seeds: int, steps: int = STEPS, **options: Any) -> Any:
    """A result for each seed, recorded before the last tenth and at the end."""
    record = [steps - steps // 10]
    keys = (jax.random.key(FIRST_SEED + s) for s in range(seeds))
    found = [uj.run(agent, env, key, steps, record=record, **options) for key in keys]
    assert all(one.ok for one in found)
    return found


def mean(values: Any, form: str = ",.0f") -> str:
    """The mean, and half its 95% interval."""
    centre, low, high = mean_interval(np.float64(values))
    return f"{centre:{form}} ± {(high - low) / 2:{form}}"


def hoop_row(name: str, results: Any) -> None:
    regrets = np.float64([one.gap_regret[-1] for one in results])
    trap = HOOP.optimal_gain - HOOP.myopic_gain
    closed = [
        1 - np.float64([np.diff(getattr(one, curve))[0] for one in results]) / LAST / trap
        for curve in ("regret", "gap_regret")
    ]
    shares = (f"{x.mean():.1%} ({x.min():.1%})" for x in closed)
    row(name, str(len(results)), f"{mean(regrets)} ({regrets.max():,.0f})", *shares)


def hoop_heading(first: str) -> None:
    heading(first, "Seeds", "Gap regret (worst)", "Closed, by rewards (worst)", "By gaps (worst)")


def hoop() -> None:
    hoop_heading("Learner")
    results = runs(uj.KernelUCRL(), HOOP, 100, gap_regret=True)
    hoop_row("KernelUCRL", results)
    print("Plans that did not converge:", sum(int(one.state.unconverged) for one in results))


def listed_hoop(count: int) -> uj.Env:
    """The hoop, cut up by hand."""
    return uj.make_env(
        reset=HOOP.reset,
        noise=HOOP.noise,
        step=HOOP.step,
        action_gap=HOOP.action_gap,
        optimal_gain=HOOP.optimal_gain,
        actions=np.linspace(-1, 1, count)[:, None],
        low=0,
        high=1,
    )


def pooling() -> None:
    hoop_heading("KernelUCRL's actions")
    hoop_row("32, listed", runs(uj.KernelUCRL(), listed_hoop(32), 16, gap_regret=True))
    unpooled = uj.KernelUCRL(action_cells=32, action_bandwidth=0)
    hoop_row("32, not pooled", runs(unpooled, HOOP, 16, gap_regret=True))
    hoop_row("32, pooled", runs(uj.KernelUCRL(action_cells=32), HOOP, 16, gap_regret=True))


# The manual's shop, in NumPy. Demand is triangular on [0, 10].
PRICE, HOLDING, PENALTY, CAPACITY = 2, 1, 6, 20


def demand_below(x: Any) -> Any:
    x = np.clip(x, 0, 10)
    return np.where(x < 5, x**2 / 50, 1 - (10 - x) ** 2 / 50)


def day_cost(level: Any) -> Any:
    """The mean cost of a day that opens at this level, with each unit paid for when it is sold."""
    left = sum(k * np.maximum(level - at, 0) ** 3 for k, at in ((1, 0), (-2, 5), (1, 10))) / 150
    sold = level - left
    return PRICE * sold + HOLDING * left + PENALTY * (5 - sold)


def policy_cost(policy: Any) -> float:
    """From the stationary law of the stock, on a fine grid."""
    stocks = np.linspace(0, CAPACITY, 1601)
    levels = np.minimum(stocks + np.float64(policy(stocks[:, None]))[:, 0], CAPACITY)
    above = demand_below(levels[:, None] - (stocks[1:] + stocks[:-1])[None] / 2)
    moves = -np.diff(above, prepend=1, append=0)
    law = np.linalg.solve((np.eye(len(stocks)) - moves + 1).T, np.ones(len(stocks)))
    return float(law @ day_cost(levels))


def inventory() -> None:
    level = 10 - np.sqrt(50 * HOLDING / (PENALTY - PRICE + HOLDING))  # the newsvendor's quantile
    best, shop = float(day_cost(level)), from_manual("how-to/continuous-actions.md", "shop")
    key = jax.random.key(0)
    played = -uj.evaluate(lambda stock: jnp.maximum(level - stock, 0), shop, key, 10**7)
    print(f"\nBase stock {level:.4f} costs {best:.4f} a day, and {played:.4f} when simulated.")
    results = runs(uj.KernelUCRL(), shop, 20)
    heading("Cost over the base-stock policy's", "Mean", "Worst seed")
    costs = {
        "policy(state)": [policy_cost(uj.policy(one.state)) for one in results],
        "The last tenth of the run": [-np.diff(one.reward)[0] / LAST for one in results],
    }
    for name, found in costs.items():
        excess = np.float64(found) / best - 1
        row(name, f"{excess.mean():.2%}", f"{excess.max():.2%}")


def ambulance() -> None:
    """For 2,000 episodes of 5 steps."""
    env = uj.envs.Ambulance()
    heading("Learner", "Actions", "Pooled", "Not pooled")

    def returns(agent: uj.Agent) -> str:
        return mean([one.reward[-1] / 2000 for one in runs(agent, env, 8, 10_000)], ".3f")

    row("UCBVI", "11", "", returns(uj.UCBVI(scale=0.1)))
    for count in 21, 81:
        learners = (
            uj.KernelUCBVI(scale=0.1, max_representatives=32, action_cells=count, **options)
            for options in ({}, {"action_bandwidth": 0})
        )
        row("Kernel-UCBVI", str(count), *map(returns, learners))


if __name__ == "__main__":
    run_parts(hoop, pooling, inventory, ambulance)
