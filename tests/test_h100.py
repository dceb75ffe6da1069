"""The counting behind scripts/h100, on a program small enough to count by hand."""

import collections

import pytest

from scripts.h100 import hlo, trips

PROGRAM = """\
%add_at (table: s32[1000], index: s32[8,1], terms: s32[8]) -> s32[1000] {
  %table = s32[1000]{0} parameter(0)
  %index = s32[8,1]{1,0} parameter(1)
  %terms = s32[8]{0} parameter(2)
  ROOT %added = s32[1000]{0} scatter(%table, %index, %terms), to_apply=%add
}

%plan (x: f32[10]) -> f32[10] {
  %x = f32[10]{0} parameter(0)
  ROOT %copied = f32[10]{0} copy(%x)
}

%skip (y: f32[10]) -> f32[10] {
  ROOT %y = f32[10]{0} parameter(0)
}

%body (a: s32[1000]) -> s32[1000] {
  %a = s32[1000]{0} parameter(0)
  %if = f32[10]{0} conditional(%p, %v, %v), true_computation=%plan, false_computation=%skip, \
metadata={op_name="jit(f)/at_body_1/while/body/at_plan_2/cond"}
  ROOT %kernel = s32[1000]{0} fusion(%a, %i, %t), kind=kInput, calls=%add_at
}

%test (b: pred[]) -> pred[] {
  %b = pred[] parameter(0)
  ROOT %negated = pred[] not(%b)
}

ENTRY %main (c: s32[1000]) -> s32[1000] {
  %c = s32[1000]{0} parameter(0)
  ROOT %loop = s32[1000]{0} while(%c), condition=%test, body=%body, \
metadata={op_name="jit(f)/at_body_1/while"}
}
"""


def test_costs_follow_the_counted_trips():
    program = hlo.Program(PROGRAM)
    loop = {("at_body_1", None): 1, ("at_body_1", 0): 10}
    branches = {("at_plan_2", None): 10, ("at_plan_2", 0): 7, ("at_plan_2", 1): 3}
    cost = program.cost(program.entry, trips.measured(collections.Counter(loop | branches)))
    expected = {"launches": 11 + 10 + 3, "host": 11 + 10, "atomics": 80}
    expected |= {"read": 11 + 10 * 64 + 3 * 40, "written": 11 + 10 * 64 + 3 * 40}
    assert dict(cost) == pytest.approx(expected)
    assert program.most_written("body") == 64
    with pytest.raises(LookupError, match="at_plan_2"):
        program.cost(program.entry, trips.measured(collections.Counter(loop)))
