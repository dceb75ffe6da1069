"""Time UCRL2 from the statisticalrl packages on the six-state river. Prints steps a second.

scripts/benchmark.py runs it, in an environment of its own, with the river's tables as its argument.
"""

import json
import sys
import time
from pathlib import Path

from statisticalrl_environments.MDPs_discrete.gymWrapper import DiscreteMDP
from statisticalrl_environments.MDPs_discrete.utils import Dirac
from statisticalrl_learners.MDPs_discrete.UCRL2 import UCRL2

STEPS = 500_000

river = json.loads(Path(sys.argv[1]).read_text())
moves = [[[(p, s, False) for s, p in enumerate(row) if p] for row in rows] for rows in river["P"]]
rewards = [[Dirac(r) for r in row] for row in river["R"]]
env, learner = DiscreteMDP(6, 2, moves, rewards, [1, 0, 0, 0, 0, 0]), UCRL2(6, 2, 0.05)

state, _ = env.reset(seed=0)
learner.reset(state)
began = time.perf_counter()
for _ in range(STEPS):
    action = learner.play(state)
    following, reward, *_ = env.step(action)
    learner.update(state, action, reward, following)
    state = following
print(STEPS / (time.perf_counter() - began))
