import jax
import numpy as np
import pytest

import uccrl_jax as uj
from tests.helpers import walk
from tests.problems import Lottery
from uccrl_jax.cli import main
from uccrl_jax.engine.returns import Returns
from uccrl_jax.sweeps import batches

pytestmark = pytest.mark.slow


def test_a_folder_has_returns_where_tasks_end_and_the_commands_show_them(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(batches, "CHUNK_SECONDS", 0)
    monkeypatch.setattr(batches, "OVERHEADS_A_CHUNK", 0)
    asked = {"seeds": 2, "steps": 3000, "record": 8, "out": tmp_path}

    def stop(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        uj.sweep(uj.Uniform(), {"ends": Lottery()}, **asked, progress=stop)
    assert any(tmp_path.glob("checkpoints/*"))
    data = uj.sweep(uj.Uniform(), {"ends": Lottery()}, **asked)
    result = uj.run(uj.Uniform(), Lottery(), jax.random.key(0), 3000, record=8, window=3000)
    for name in Returns._fields:
        np.testing.assert_array_equal(data[name][0, 0, 0], getattr(result, name), strict=True)
    threshold = float(result.best_return[-2])
    reached = uj.first_reached(data, {"ends": threshold})[0, 0, 0]
    assert reached == uj.first_reached(result, threshold) <= int(result.step[-2])

    with pytest.raises(SystemExit, match="0"):
        main(["report", str(tmp_path), "--reach", "-1"])
    shown = capsys.readouterr().out
    assert f"{data.recent_return[..., -1].mean():.4g}" in shown
    assert "reached" in shown
    assert uj.report(data).of.item() == "recent_return"

    assert "finished_episodes" not in uj.sweep(uj.Uniform(), {"goes on": walk()}, **asked)
    other = uj.load(tmp_path).sel(env="goes on")
    assert other.total_return.isnull().all()
    assert (other.finished_episodes == -1).all()
