"""The experiments of the folders in data/format_1, which the first release wrote."""

import tarfile

import jax
import jax.numpy as jnp

import uccrl_jax as uj
from tests.helpers import DATA, riverswim, walk

SEEDS, STEPS, RECORD = 3, 4000, 4


def unpack(folder):
    with tarfile.open(DATA / "format_1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(folder)


def radius(context, width):
    return width / jnp.sqrt(context.samples), 2 * width / jnp.sqrt(context.samples)


def experiments():
    """By folder: the learners, the environment, and other arguments of `sweep`."""
    tilt, river = uj.envs.CosineTilt(), uj.envs.SmoothRiver()
    rooms, goal = uj.envs.TwinRooms(), uj.envs.MovingGoal(moves_at=250)
    few = {"max_representatives": 24, "min_dist": 0.3}
    own = uj.UCCRL(cells=4, radius=jax.tree_util.Partial(radius, width=0.5))
    return {
        "uccrl-kd": (uj.UCCRLKD(cells=4, bins=16), tilt, {}),
        "uccrl": (uj.UCCRL(cells=4), river, {"diagnostics": True}),
        "kernel-ucrl": (uj.KernelUCRL(cells=6), uj.envs.NarrowPeak(), {}),
        "sccal-plus": (uj.SCCALPlus(scale=0.1), riverswim(), {}),
        "psrl": (uj.PSRL(cells=2), uj.envs.Vortex(), {}),
        "kernel-ucbvi": (uj.KernelUCBVI(**few), rooms, {}),
        "kerns": (uj.KeRNS(**few), goal, {}),
        "ucbvi": (uj.UCBVI(cells=4), goal, {}),
        "own-functions": (own, walk(), {}),
    }
