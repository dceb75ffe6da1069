"""The classes of problem, each with its benchmarks and the learners that suit them all."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from uccrl_jax import envs
from uccrl_jax.envs.base import Env


class Benchmark(NamedTuple):
    make: Callable[[], Env]
    length: int  # in episodes if it has a horizon, and else in steps


class ProblemClass(NamedTuple):
    title: str
    benchmarks: Mapping[str, Benchmark]
    learners: tuple[str, ...]  # labels in `entrants.stock`
    of: str = "gap_regret"
    seeds: int = 32
    tuning_seeds: int = 8
    needs_gymnax: bool = False

    def small(self) -> "ProblemClass":
        """Its first benchmark and its first learner, with `Uniform`, in a few short runs."""
        name, first = next(iter(self.benchmarks.items()))
        return self._replace(
            benchmarks={name: first._replace(length=first.length // 20)},
            learners=(self.learners[0], "Uniform"),
            seeds=4,
            tuning_seeds=1,
        )


def _lasting(length: int, makers: Mapping[str, Callable[[], Env]]) -> dict[str, Benchmark]:
    return {name: Benchmark(make, length) for name, make in makers.items()}


def _classic(*names: str, actions: str | None = None) -> dict[str, Callable[[], Env]]:
    return {name: partial(envs.from_gymnax, name, actions=actions) for name in names}


_ON_CELLS = "KernelUCRL", "UCCRL", "UCRL2B", "SCCAL+", "PSRL", "OptimisticQ", "Uniform"
_ON_FEW_CELLS = "UCRL3", "KL-UCRL"  # their plans are slow on many
_EPISODIC = "Kernel-UCBVI", "UCBVI", "OptQL", "AdaQL", "AdaMB", "Uniform"
_CONTROL = "LocalUCRL", "Sarsa", "Uniform"

CLASSES = {
    "continuing-1d": ProblemClass(
        "Continuing problems in one dimension",
        _lasting(
            10**6,
            {
                "Cosine tilt": envs.CosineTilt,
                "Smooth river": envs.SmoothRiver,
                "Narrow peak": envs.NarrowPeak,
                "Ripples": envs.Ripples,
                "Bumps": envs.Bumps,
            },
        ),
        (*_ON_CELLS, "UCCRL-KD", *_ON_FEW_CELLS),
    ),
    "continuing-2d": ProblemClass(
        "Continuing problems in two dimensions",
        _lasting(
            10**6,
            {
                "Cosine tilt, 2-D": partial(envs.CosineTilt, dim=2),
                "Smooth river, 2-D": partial(envs.SmoothRiver, dim=2),
                "Vortex": envs.Vortex,
            },
        ),
        (*_ON_CELLS, "UCCRL-KD"),
    ),
    "finite": ProblemClass(
        "Finite problems",
        _lasting(
            10**5,
            {
                "RiverSwim, 6 states": partial(envs.RiverSwim, states=6),
                "RiverSwim, 25 states": partial(envs.RiverSwim, states=25),
                "Four rooms": partial(envs.GridRooms, rooms=4),
                "Two rooms": partial(envs.GridRooms, rooms=2),
            },
        ),
        (*_ON_CELLS, *_ON_FEW_CELLS),  # UCCRL-KD has nothing to smooth, and is UCCRL
    ),
    "continuing-box": ProblemClass(
        "Continuing problems with continuous actions",
        _lasting(10**6, {"Hoop": envs.Hoop, "Continuous RiverSwim": envs.ContinuousRiverSwim}),
        (*_ON_CELLS, "UCCRL-KD"),
    ),
    "episodic": ProblemClass(
        "Episodes",
        {"Twin rooms": Benchmark(envs.TwinRooms, 13_000)},
        _EPISODIC,
        tuning_seeds=4,
    ),
    "episodic-changing": ProblemClass(
        "Episodes of a problem that changes",
        {"Moving goal": Benchmark(envs.MovingGoal, 15_000)},
        ("KeRNS", *_EPISODIC),
        tuning_seeds=4,
    ),
    "episodic-box": ProblemClass(
        "Episodes with continuous actions",
        _lasting(
            2000,
            {
                # The authors' ¾ is a point of one learner's grid, and the worst case of two others.
                "Quadratic oil, peak at ⅔": partial(envs.Oil, survey="quadratic", peak=2 / 3),
                "Laplace oil, λ = 10, peak at ⅔": partial(envs.Oil, sharpness=10, peak=2 / 3),
                "Ambulance": envs.Ambulance,
            },
        ),
        _EPISODIC,
    ),
    "control": ProblemClass(
        "Control tasks",
        _lasting(
            30_000,
            _classic("CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1")
            | {"Puddle world": envs.PuddleWorld},
        ),
        _CONTROL,
        "recent_return",
        seeds=16,
        tuning_seeds=4,
        needs_gymnax=True,
    ),
    "control-box": ProblemClass(
        "Control tasks with continuous actions",
        _lasting(30_000, _classic("Pendulum-v1", "MountainCarContinuous-v0", actions="box")),
        _CONTROL,
        "recent_return",
        seeds=16,
        tuning_seeds=4,
        needs_gymnax=True,
    ),
}
