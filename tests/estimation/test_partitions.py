import jax.numpy as jnp
import numpy as np
import pytest

from uccrl_jax.estimation.partitions import Grid, default_bins


def test_cells_are_open_on_the_left():
    x = jnp.float32([0, 1e-9, 0.25, 0.2500001, 0.5, 1])[:, None]
    assert Grid((4,), (4,)).cell(x).tolist() == [0, 0, 0, 1, 1, 3]


def test_cells_are_in_row_major_order():
    assert Grid((2, 3), (2, 3)).cell(jnp.float32([[0.1, 0.9], [0.9, 0.1]])).tolist() == [2, 3]


def test_atoms_are_counted_apart():
    x = jnp.float32([0, 1e-6, 1 - 1e-6, 1])[:, None]
    assert Grid((2,), (4,), atoms=True).slot(x).tolist() == [0, 1, 4, 5]


@pytest.mark.parametrize("cells", [1, 3, 10, 44, 152, 700])
def test_a_points_bin_lies_in_its_cell(cells):
    grid = Grid((cells,), default_bins(Grid((cells,), (cells,))))
    edges = np.linspace(0, 1, cells + 1, dtype=np.float32)
    x = jnp.concatenate([edges, np.nextafter(edges, 0 * edges), np.nextafter(edges, edges + 1)])
    np.testing.assert_array_equal(
        grid.slot(x[:, None]) // (grid.bins[0] // cells), grid.cell(x[:, None])
    )
