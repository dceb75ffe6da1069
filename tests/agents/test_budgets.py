import jax
import numpy as np
import pytest

from uccrl_jax.agents.average_reward.budgets import CellMemory


def one_by_one(memory, cells, t, most):
    budget = memory.budget.copy()
    for taken, cell in enumerate(cells[:most]):
        payer = cell if memory.stands_for is None else memory.stands_for[cell]
        if budget[payer] <= 0 or (memory.last_step is not None and t + taken > memory.last_step):
            return budget, taken
        budget[payer] -= 1
    return budget, most


@pytest.mark.parametrize(("size", "steps", "doubling"), [(5, 128, 0), (200, 70, 0), (8, 96, 1)])
def test_spending_a_block_at_once_is_spending_step_by_step(size, steps, doubling):
    rng, spend, ends = np.random.default_rng(size), jax.jit(CellMemory.spend_while_possible), set()
    for _ in range(400):
        budget = rng.integers(rng.choice([0, 1, 20]), rng.choice([25, 200]), size, np.int32)
        memory = CellMemory(0 * budget, budget)
        if doubling:
            stands_for = np.arange(size, dtype=np.int32) // 2 * 2
            memory = CellMemory(0 * budget, budget, stands_for, np.int32(rng.integers(990, 1200)))
        cells = rng.choice(rng.choice(size, 4), steps).astype(np.uint32)
        most = np.int32(min(rng.integers(2 * steps), steps))
        found, taken = spend(memory, cells, np.int32(1000), most)
        left, count = one_by_one(memory, cells, 1000, most)
        assert (found.budget.tolist(), taken) == (left.tolist(), count)
        ends.add(count)
    assert {0, 32, steps} <= ends
