"""What is compiled for the H100, what is counted, and the limits on the counts."""

import collections
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies

import uccrl_jax as uj
from scripts.h100 import hlo, trips
from scripts.manual import from_manual
from uccrl_jax.engine.advance import SCHEDULES
from uccrl_jax.engine.rollout import Rollout
from uccrl_jax.engine.schedules import lanes

SEEDS, STEPS = 4096, 10**6
SECONDS = {
    "launches": 1.5e-6,
    "host": 15e-6,
    "read": 1 / 2.5e12,
    "written": 1 / 2.5e12,
    "atomics": 1 / 6e10,
}
"""What each is assumed to take. Arithmetic is taken to hide behind them."""


class Counts(NamedTuple):
    launches: float  # a step, planning apart, in a block that is played to its end
    bytes: float  # the same, for one seed
    memory: float  # MB a seed: arguments, results and temporaries
    written: float  # MB a seed
    loops: int
    seconds: float  # of CPU time, with tracing
    speed: float | None

    def cells(self) -> list[str]:
        forms = ".2f", ",.0f", ".3g", ".2g", "", ".0f", ".1e"
        return ["" if x is None else format(x, form) for x, form in zip(self, forms, strict=True)]


class Case(NamedTuple):
    agent: Callable[[], uj.Agent]
    env: Callable[[], uj.Env]
    limits: dict[str, float]

    def excesses(self, found: Counts) -> list[str]:
        return [
            f"{name} is {getattr(found, name):.4g}, over the limit of {limit}"
            for name, limit in self.limits.items()
            if not getattr(found, name) <= limit
        ]


LEARNERS = {
    "KernelUCRL": uj.KernelUCRL,
    "UCCRL-KD": uj.UCCRLKD,
    "UCCRL": uj.UCCRL,
    "SCCAL+": uj.SCCALPlus,
    "PSRL": uj.PSRL,
}
PROBLEMS = {
    "tilt": (uj.envs.CosineTilt, 0.25),
    "river": (uj.envs.SmoothRiver, 0.25),
    "2-D tilt": (functools.partial(uj.envs.CosineTilt, dim=2), 1),
    "2-D river": (functools.partial(uj.envs.SmoothRiver, dim=2), 1),
    "vortex": (uj.envs.Vortex, 1),
    "tank": (functools.partial(from_manual, "how-to/own-environment.md", "tank"), 1),
}
CASES = {
    f"{learner}, {problem}": Case(agent, env, {"launches": most})
    for problem, (env, most) in PROBLEMS.items()
    for learner, agent in LEARNERS.items()
}
CASES["KernelUCRL, tilt"].limits["bytes"] = CASES["KernelUCRL, river"].limits["bytes"] = 260
CASES["UCCRL-KD, river"].limits["written"] = 0.1  # under half of its counts
CASES |= {
    "UCCRL with doubling, tilt": Case(
        functools.partial(uj.UCCRL, doubling=True),
        uj.envs.CosineTilt,
        {"launches": 1},
    ),
    "Q-learning with 256 cells, tilt": Case(
        lambda: from_manual("how-to/own-learner.md", "QLearning")(cells=256),
        uj.envs.CosineTilt,
        {"bytes": 1024},  # half of its table
    ),
    "LocalUCRL, puddle world": Case(uj.LocalUCRL, uj.envs.PuddleWorld, {}),
    "Sarsa, puddle world": Case(uj.Sarsa, uj.envs.PuddleWorld, {}),
    "KernelUCRL, hoop": Case(uj.KernelUCRL, uj.envs.Hoop, {"launches": 1}),
    "Kernel-UCBVI, twin rooms": Case(
        uj.KernelUCBVI,
        uj.envs.TwinRooms,
        {"memory": 12, "written": 0.5},
    ),
    "OptQL, oil": Case(uj.OptQL, uj.envs.Oil, {}),
    "AdaQL, oil": Case(functools.partial(uj.AdaQL, max_episodes=2000), uj.envs.Oil, {}),
    "AdaMB, oil": Case(functools.partial(uj.AdaMB, max_episodes=2000), uj.envs.Oil, {}),
}
CHECKED = [
    "Kernel-UCBVI, twin rooms",
    "UCCRL-KD, river",
    "KernelUCRL, tilt",
    "PSRL, vortex",
    "UCCRL, tank",
    "Q-learning with 256 cells, tilt",
]


def measure(name: str, counted_lanes: int) -> Counts:
    case = CASES[name]
    agent, env = case.agent(), case.env()

    def batch(keys: jax.Array) -> uj.Result:
        return jax.vmap(lambda key: uj.run(agent, env, key, STEPS, schedule="lanes"))(keys)

    card = Path(__file__).with_name("card.txtpb").read_text()
    topology = topologies.get_topology_desc("h100", "cuda", target_config=card, topology="1x1x1")
    on_card = jax.sharding.SingleDeviceSharding(topology.devices[0])
    keys = jax.ShapeDtypeStruct((SEEDS,), jax.random.key(0).dtype, sharding=on_card)
    began = sum(os.times()[:4])
    with (
        trips.labelled(),
        mock.patch.object(Rollout, "noise", autospec=True, side_effect=Rollout.noise) as drawn,
    ):
        compiled = jax.jit(batch).lower(keys).compile()
    seconds, steps_a_block = sum(os.times()[:4]) - began, drawn.call_args.args[-1]

    program, size = hlo.Program(compiled.as_text()), compiled.memory_analysis()
    loops = [x for x in program.instructions(program.entry) if x.opcode == "while"]
    [blocks] = (x for x in loops if trips.label_of(x).startswith("at_block"))
    block = sum((program.cost(x, trips.once) for x in blocks.callees), collections.Counter())
    held = size.argument_size_in_bytes + size.output_size_in_bytes + size.temp_size_in_bytes
    speed = None
    if counted_lanes:
        counts: trips.Counts = collections.Counter()
        rolled = functools.partial(lanes.roll_out, stride=lanes.ON_ACCELERATOR._replace(unroll=1))
        with trips.labelled(counts), mock.patch.dict(SCHEDULES, lanes=(rolled, rolled)):
            assert jax.jit(batch)(jax.random.split(jax.random.key(0), counted_lanes)).ok.all()
            jax.effects_barrier()
        total = program.cost(program.entry, trips.measured(counts))
        speed = SEEDS * STEPS / sum(SECONDS[what] * x for what, x in total.items())
    return Counts(
        launches=block["launches"] / steps_a_block,
        bytes=(block["read"] + block["written"]) / steps_a_block / SEEDS,
        memory=held / SEEDS / 1e6,
        written=max(program.most_written(loop.callees[1]) for loop in loops) / SEEDS / 1e6,
        loops=sum(loop.known_trips is None for loop in loops),
        seconds=seconds,
        speed=speed,
    )
