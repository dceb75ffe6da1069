"""The episodic learners: the experiment of the Kernel-UCBVI paper, and one that changes."""

import numpy as np

from uccrl_jax.agents import UCBVI, KernelUCBVI, KeRNS
from uccrl_jax.analysis.statistics import mean_interval
from uccrl_jax.envs import MovingGoal, TwinRooms
from uccrl_jax.figures.chart import Chart, Curve, Map, Panel
from uccrl_jax.figures.job import Job


def twin_rooms(job: Job) -> Chart:
    """Total reward in the twin rooms, and where Kernel-UCBVI goes."""
    seeds, episodes = job.size((8, 50_000), (2, 1000))
    env, default = TwinRooms(), KernelUCBVI()
    lines = {  # the learner, its style and its dashes
        "Kernel-UCBVI": (KernelUCBVI(as_published=True), 0, "--"),
        "UCBVI": (UCBVI(as_published=True), 1, "--"),
        **job.size(
            {
                "Kernel-UCBVI, rooms folded": (
                    KernelUCBVI(as_published=True, metric=env.folded_metric),
                    2,
                    "--",
                ),
                "Greedy UCBVI": (UCBVI(as_published=True, form="greedy"), 3, "--"),
            },
            {},
        ),
        "Kernel-UCBVI, repaired": (default, 0, "-"),
        "UCBVI, repaired": (UCBVI(), 1, "-"),
    }
    x = np.linspace(0, episodes, 51)[1:].astype(int)
    options = {"episodes": episodes, "record": env.walk.horizon * x}
    agents = {name: line[0] for name, line in lines.items()}
    totals = job.sweep("twin-rooms", agents, env, seeds, **options).reward
    curves = [
        Curve(name, x, mean_interval(totals.sel(agent=name).values), style, dashes)
        for name, (_, style, dashes) in lines.items()
    ]
    curves.append(Curve("Optimal", x, env.optimal_gain * env.walk.horizon * x, 6, ":"))

    memory = job.sweep("visits", default, env, 1, **options, keep_state=True).state.item().memory
    used = slice(int(memory.places.used))
    places = (np.asarray(memory.places.states)[used] * env.spec.states.high).T
    weight = np.maximum(np.asarray(memory.model.weight.value).sum(axis=0)[used], 1)
    return Chart(
        f"Means of {seeds} seeds, with 95% intervals. Dashed learners follow their authors' "
        "code. Repaired ones, the defaults, cap values at H − h + 1 and not H. Repaired "
        "Kernel-UCBVI plans as visits grow. The map shows where it goes with seed 0.",
        [
            Panel("Twin rooms", "Episode", "Total reward", curves),
            Panel(
                "Representative states",
                "x",
                "y",
                [Map("Visits, weighted by the kernel", places[0], places[1], weight)],
            ),
        ],
    )


def moving_goal(job: Job) -> Chart:
    """KeRNS, which forgets, against Kernel-UCBVI when the goal moves."""
    seeds, moves_at = job.size((16, 10_000), (4, 1000))
    env = MovingGoal(moves_at=moves_at)
    agents = {"Kernel-UCBVI": KernelUCBVI(), "KeRNS, η = 0.9999": KeRNS()}
    horizon, window = env.walk.horizon, moves_at // 20
    x = np.arange(window, 2 * moves_at + 1, window)
    data = job.sweep("moving-goal", agents, env, seeds, episodes=2 * moves_at, record=horizon * x)
    returns, best = (
        np.diff(total.values, prepend=0) / window
        for total in (data.reward, data.reward + data.regret)
    )
    curves = [Curve(name, x, mean_interval(returns[i]), i) for i, name in enumerate(agents)]
    curves.append(Curve("Optimal", x, best[0, 0], 6, ":"))
    return Chart(
        f"Means of {seeds} seeds, with 95% intervals, over the last {window} episodes. "
        "Both have their default bonuses.",
        [Panel(f"The goal moves after {moves_at:,} episodes", "Episode", "Return", curves)],
    )
