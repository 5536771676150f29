"""The wire solver against Kirchhoff's laws in exact arithmetic, closed forms and its own invariants."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from memsyn import MemsynError
from memsyn.ir_drop.gated import solve_gated_currents, solve_gated_vector
from memsyn.ir_drop.resistances import ParasiticResistances
from memsyn.ir_drop.solver import compute_transfer_matrix, solve_currents, solve_direct_currents
from memsyn.ir_drop.voltages import solve_voltages

TOPOLOGIES = ["connected", "gated"]
RESISTANCES = ParasiticResistances(2.5, 4.0, 50.0, 20.0, 1500.0)
resistance_sets = st.builds(ParasiticResistances, *[st.sampled_from([0.0, 0.01, 2.5, 300.0])] * 5)
shapes = st.tuples(st.integers(1, 45), st.integers(1, 45))


def create_problem(shape, topology="connected", seed=0):
    rng = np.random.default_rng(seed)
    g = rng.uniform(1e-6, 25e-6, shape) * (rng.random(shape) < 0.85)
    v = rng.random(shape[0])
    return g, 0.2 * (v < 0.6 if topology == "gated" else v)


def solve_exact_currents(g, v, resistances, topology):
    """Each cell's loop in rationals: two cells share the segments between the nearer one and the terminal."""
    row, column, driver, sense, selector = map(Fraction, resistances)
    rows, gated = len(g), topology == "gated"
    cells = [(int(i), int(j)) for i, j in np.argwhere(g) if v[i] or not gated]

    def compute_shared_resistance(i, j, k, m):
        segment_count = rows - max(i, k)
        supply = (
            (j == m) * (driver + row * segment_count)
            if gated
            else (i == k) * (driver + row * (min(j, m) + 1))
        )
        cell_resistance = ((i, j) == (k, m)) * (1 / Fraction(g[i, j]) + selector)
        return supply + (j == m) * (sense + column * segment_count) + cell_resistance

    augmented = np.array(
        [
            [*(compute_shared_resistance(*cell, *other) for other in cells), Fraction(v[cell[0]])]
            for cell in cells
        ]
    )
    for pivot in range(len(cells)):
        pivot_row = augmented[pivot] / augmented[pivot, pivot]
        augmented -= np.outer(augmented[:, pivot], pivot_row)
        augmented[pivot] = pivot_row
    return np.bincount([j for _, j in cells], augmented[:, -1].astype(float), g.shape[1])


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("shape", [(2, 10), (10, 2)])
@pytest.mark.parametrize(
    "resistances",
    [
        RESISTANCES,
        ParasiticResistances(1e-9, 1e-9),
        ParasiticResistances(1e6, 1e6),
        ParasiticResistances(1e9, 1e9, 1e9, 1e9),
        ParasiticResistances(1, 1, 1e9, 0),
        ParasiticResistances(0, 1e7),
    ],
)
def test_extreme_resistances_match_exact_arithmetic(resistances, shape, topology):
    g, v = create_problem(shape, topology)
    g = np.round(g * 2**20) / 2**20
    currents = solve_currents(g, v, **resistances._asdict(), topology=topology)
    assert_allclose(currents, solve_exact_currents(g, v, resistances, topology), rtol=1e-9)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_one_cell_is_in_series_with_one_segment_of_each_line(topology):
    currents = solve_currents([[1e-4]], [[0.3]], **RESISTANCES._asdict(), topology=topology)
    assert_allclose(currents, [[0.3 / (1e4 + sum(RESISTANCES))]], rtol=1e-14)


def test_zero_resistances_give_the_matrix_product():
    g, v = create_problem((37, 53))
    assert_array_equal(solve_currents(g, v), v @ g)


@pytest.mark.parametrize("resistance", [2.5, 1e9])
def test_a_long_gated_ladder_reaches_the_closed_form_without_overflow(resistance):
    cell, segment = 1e-3, 2 * resistance
    limit_resistance = segment / 2 + np.sqrt(segment**2 / 4 + segment / cell)
    currents = solve_currents(
        np.full((5003, 1), cell), np.ones(5003), resistance, resistance, topology="gated"
    )
    assert_allclose(currents, 1 / limit_resistance, rtol=1e-12)


@given(shapes, resistance_sets, st.sampled_from(TOPOLOGIES), st.integers(0, 99))
def test_current_is_conserved(shape, resistances, topology, seed):
    g, v = create_problem(shape, topology, seed)
    circuit = resistances._asdict() | {"topology": topology}
    currents, nodes = solve_currents(g, v, **circuit), solve_voltages(g, v, **circuit)
    is_active = (v != 0)[:, None] if topology == "gated" else True
    cell_currents = is_active * (nodes.supply - nodes.sense) * g / (1 + resistances.selector_ohms * g)
    assert_allclose(cell_currents.sum(0), currents, rtol=1e-10, atol=1e-18)
    assert_allclose(
        nodes.sense[-1], currents * (resistances.column_ohms + resistances.sense_ohms), rtol=1e-10, atol=1e-18
    )
    first_nodes = -1 if topology == "gated" else np.s_[:, 0]
    drop = (nodes.applied - nodes.supply)[first_nodes].sum()
    assert_allclose(
        drop, currents.sum() * (resistances.row_ohms + resistances.driver_ohms), rtol=1e-9, atol=1e-14
    )


@given(shapes, resistance_sets, st.integers(0, 99))
def test_driving_the_columns_instead_gives_the_transpose(shape, resistances, seed):
    g, _ = create_problem(shape, seed=seed)
    row, column, driver, sense, selector = resistances
    flipped = compute_transfer_matrix(
        g[::-1, ::-1].T, ParasiticResistances(column, row, sense, driver, selector)
    )
    assert_allclose(flipped.T[::-1, ::-1], compute_transfer_matrix(g, resistances), rtol=1e-10, atol=1e-20)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_large_array_agrees_with_the_iterative_solver(topology):
    g, v = create_problem((300, 203), topology)
    g[:, 7] = 0
    circuit = RESISTANCES._asdict() | {"topology": topology}
    (currents,) = solve_direct_currents(g, v[None], RESISTANCES, topology)
    assert currents[7] == 0
    assert_allclose(currents, solve_voltages(g, v, **circuit).cell_currents.sum(0), rtol=1e-11)


@given(resistance_sets, st.sampled_from([1e-4, 1.0, 1e4]), st.integers(0, 99))
def test_currents_do_not_depend_on_batch_size(resistances, scale, seed):
    g, v = create_problem((64, 70), seed=seed)
    g = g * scale * np.logspace(0, -9, 70)  # low-conductance columns must be equally accurate
    vectors = np.array([v, 0 * v, *[v[::-1]] * 8])
    batch = solve_currents(g, vectors, **resistances._asdict())
    assert_allclose(solve_currents(g, vectors[:2], **resistances._asdict()), batch[:2], rtol=1e-10)


def test_stacked_and_threaded_tiles_agree_and_are_not_modified():
    tiles = np.array([create_problem((40, 21), seed=seed)[0] for seed in range(6)])
    before = tiles.copy()
    with ThreadPoolExecutor(3) as pool:
        separate = list(pool.map(compute_transfer_matrix, tiles, [RESISTANCES] * len(tiles)))
    assert_array_equal(compute_transfer_matrix(tiles, RESISTANCES), separate)
    assert_array_equal(tiles, before)


def test_gated_kernel_accepts_float32_and_zero_inputs_draw_no_current():
    g, v = create_problem((23, 5), "gated")
    g, conductances = g.astype(np.float32), np.full(5, np.nan)
    solve_gated_vector(g, np.flatnonzero(v), RESISTANCES, conductances)
    spikes = np.array([v != 0, v < 0], np.uint8)
    assert_allclose(
        solve_gated_currents(g, spikes, 0.2, RESISTANCES), [0.2 * conductances, np.zeros(5)], rtol=1e-14
    )


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_output_shape_and_type_follow_the_inputs(topology):
    torch = pytest.importorskip("torch")
    g, v = create_problem((6, 4), topology)
    expected = solve_currents(g, [v, -2 * v], 2.5, 2.5, topology=topology)
    assert_allclose(expected[1], -2 * solve_currents(g, v, 2.5, 2.5, topology=topology))
    assert solve_currents(g, np.empty((0, 6)), 2.5, topology=topology).shape == (0, 4)
    tensor = torch.tensor(np.array([v, -2 * v]), dtype=torch.float32, requires_grad=True)
    currents = solve_currents(g, tensor, 2.5, 2.5, topology=topology)
    assert currents.dtype == torch.float64 and not currents.requires_grad
    assert_allclose(currents, expected, rtol=1e-6)


@pytest.mark.parametrize("solve", [solve_currents, solve_voltages])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"g": [[1e-6, -1e-6], [0, 0]]}, r"g\[0, 1\].*negative"),
        ({"g": [[0, 0], [np.nan, 0]]}, r"g\[1, 0\].*NaN"),
        ({"g": [[0, 0], [1e7, 0]]}, "siemens"),
        ({"g": [[0, 0], [0]]}, "not an array"),
        ({"g": [1e-6, 1e-6]}, r"\(rows, columns\)"),
        ({"g": np.empty((2, 0))}, "at least one cell"),
        ({"g": np.ones((2, 2), complex)}, "real numbers"),
        ({"g": np.broadcast_to(np.float32(0), (10**6, 10**6))}, "limit of 16,777,216"),
        ({"v": [1, 2, 3]}, "2 rows"),
        ({"v": [np.inf, 0]}, "finite"),
        ({"v": [0.1, 0.2], "topology": "gated"}, "one supply"),
        ({"row_ohms": -1}, "row_ohms"),
        ({"sense_ohms": np.nan}, "sense_ohms"),
        ({"column_ohms": [1, 2]}, "one number"),
        ({"driver_ohms": "5"}, "real numbers"),
        ({"topology": "gate"}, "did you mean 'gated'"),
    ],
)
def test_invalid_input_raises_a_specific_error(solve, changes, message):
    with pytest.raises(MemsynError, match=message):
        solve(**{"g": np.full((2, 2), 1e-6), "v": [0.1, 0.1]} | changes)


def test_non_convergence_raises_with_the_residual(monkeypatch):
    monkeypatch.setattr("memsyn.ir_drop.iterative.MAX_ITERATIONS", 2)
    with pytest.raises(MemsynError, match="residual"):
        solve_voltages(*create_problem((20, 20)), 300, 300)


def test_solver_does_not_import_torch():
    code = "import sys, memsyn.ir_drop.voltages; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
