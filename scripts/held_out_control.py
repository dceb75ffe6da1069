"""Two control problems on which no learner's defaults were tuned. Keep it so.

`make(name)` gives the environment, and `OPTIMAL` and `UNIFORM` the mean returns of an episode to
compare with. `python -m scripts.held_out_control` works those out again, without the library.
"""

import jax
import jax.numpy as jnp
import numpy as np

import uccrl_jax as uj
from scripts.grid_optimum import Task, report

# Dosing: the two grids give −38.43 and −38.42, and the finer one's policy earns −38.42 ± 0.08.
# Balloon: they give 70.60 and 71.53, which extrapolate to 71.83, and it earns 71.71 ± 0.02.
OPTIMAL = {"dosing": -38.42, "balloon": 71.8}
ERROR = {"dosing": 0.02, "balloon": 0.1}  # estimated, from those figures
UNIFORM = {"dosing": -110.95, "balloon": 8.47}  # ± 0.12 and ± 0.04


def dosing(xp) -> Task:
    """Weekly doses against a tumour, under noise. The state is (log₁₀ of its burden, toxicity).

    A week costs 1, until the burden is gone. A toxicity of 1 or a burden of 6 ends the treatment
    at a cost of 100 more. Toxicity also weakens the body's own defence.
    """

    def drift(x, dose):
        burden, toxicity = x
        growth = 0.015 * (7 - burden) + 0.05 * toxicity
        return burden + growth - 0.42 * dose, 0.8 * toxicity + 0.2 * dose + 0.12 * dose**2

    def arrive(y):
        failed = (y[0] >= 6) | (y[1] >= 1)
        return -1.0 - 100.0 * failed, failed | (y[0] <= 0)

    return Task(
        low=(0.0, 0.0),
        high=(6.0, 1.0),
        actions=(0.0, 0.5, 1.0),
        drift=drift,
        deviation=(0.15, 0.08),
        arrive=arrive,
        cost=lambda dose: 0.0,
        start=lambda u: (3.5 + 1.5 * u[0], 0.2 * u[1]),
        time_limit=150,
    )


def balloon(xp) -> Task:
    """Keep a stratospheric balloon over a station, by pumping air to reach another wind.

    The state is (metres east of the station, ambient pressure in bar, density in g/cm³), and a
    step is ten minutes. It pays up to 1 near the station, and the flight ends 60 km from it.
    """

    def drift(x, pump):
        east, pressure, density = x
        wind = 6 * xp.tanh((pressure - 0.083) / 0.012)  # m/s
        afloat = 620 * density  # the pressure at which the air is as dense as the balloon
        return east + 600 * wind, pressure + 0.35 * (afloat - pressure), density + 5e-6 * pump

    def arrive(y):
        return 1 / (1 + (y[0] / 8e3) ** 2), abs(y[0]) >= 6e4

    return Task(
        low=(-6e4, 0.06, 1.0e-4),
        high=(6e4, 0.10, 1.6e-4),
        actions=(-1.0, 0.0, 1.0),
        drift=drift,
        deviation=(0.0, 0.0, 0.0),
        arrive=arrive,
        cost=lambda pump: 0.05 * abs(pump),
        start=lambda u: (7e4 * (u[0] - 0.5), 0.07 + 0.02 * u[1], (0.07 + 0.02 * u[1]) / 620),
        time_limit=80,
    )


TASKS = {"dosing": dosing, "balloon": balloon}
REWARDS = {"dosing": (-101.0, 0.0), "balloon": (-0.05, 1.0)}
GRIDS = {"dosing": [(150, 100), (300, 200)], "balloon": [(120, 30, 24), (240, 60, 48)]}


def make(name: str) -> uj.Env:
    task = TASKS[name](jnp)
    low, high, deviation = (np.float32(x) for x in (task.low, task.high, task.deviation))

    def step(noise, state, action):
        moved = jnp.clip(jnp.stack(task.drift(state, action)) + deviation * noise, low, high)
        reward, terminated = task.arrive(moved)
        return moved, reward - task.cost(action), terminated

    return uj.make_env(
        reset=lambda key: jnp.stack(task.start(jax.random.uniform(key, low.shape))),
        step=step,
        noise=lambda key: jax.random.normal(key, low.shape),
        low=task.low,
        high=task.high,
        actions=task.actions,
        reward_range=REWARDS[name],
        time_limit=task.time_limit,
    )


if __name__ == "__main__":
    for name, task in TASKS.items():
        print(name)
        report(task(np), GRIDS[name])
