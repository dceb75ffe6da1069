"""The benchmark environments, and `Tabular` for a finite model of your own."""

from uccrl_jax.envs.adapters.gymnax import from_gymnax
from uccrl_jax.envs.base import Env
from uccrl_jax.envs.benchmarks.ambulance import Ambulance
from uccrl_jax.envs.benchmarks.bumps import Bumps
from uccrl_jax.envs.benchmarks.continuous_river_swim import ContinuousRiverSwim
from uccrl_jax.envs.benchmarks.cosine_tilt import CosineTilt
from uccrl_jax.envs.benchmarks.finite import GridRooms, RiverSwim
from uccrl_jax.envs.benchmarks.hoop import Hoop
from uccrl_jax.envs.benchmarks.narrow_peak import NarrowPeak
from uccrl_jax.envs.benchmarks.oil import Oil
from uccrl_jax.envs.benchmarks.puddle_world import PuddleWorld
from uccrl_jax.envs.benchmarks.ripples import Ripples
from uccrl_jax.envs.benchmarks.rooms import MovingGoal, TwinRooms
from uccrl_jax.envs.benchmarks.smooth_river import SmoothRiver
from uccrl_jax.envs.benchmarks.vortex import Vortex
from uccrl_jax.envs.tabular import Tabular

__all__ = [
    "Ambulance",
    "Bumps",
    "ContinuousRiverSwim",
    "CosineTilt",
    "GridRooms",
    "Hoop",
    "MovingGoal",
    "NarrowPeak",
    "Oil",
    "PuddleWorld",
    "Ripples",
    "RiverSwim",
    "SmoothRiver",
    "Tabular",
    "TwinRooms",
    "Vortex",
    "from_gymnax",  # its first public name, which programs still use
]

BY_NAME: dict[str, type[Env]] = {
    "cosine-tilt": CosineTilt,
    "smooth-river": SmoothRiver,
    "narrow-peak": NarrowPeak,
    "vortex": Vortex,
    "hoop": Hoop,
    "continuous-river-swim": ContinuousRiverSwim,
    "bumps": Bumps,
    "ripples": Ripples,
    "river-swim": RiverSwim,
    "grid-rooms": GridRooms,
    "twin-rooms": TwinRooms,
    "moving-goal": MovingGoal,
    "oil": Oil,
    "ambulance": Ambulance,
    "puddle-world": PuddleWorld,
}
