"""The direct IR-drop solver: a connected array's transfer matrix, by recursive merging of blocks.

A block is represented by its hybrid matrix. Its left and bottom ports map a voltage to the inflowing current;
its right and top ports map a current to the negated voltage. This form holds resistances for wires and
conductances for cells, so ideal wires and open cells are exact zeros.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that thread limits reach it)

from memsyn.kernels.jit import compiled, subroutine

LEFT, RIGHT, TOP, BOTTOM = range(4)
SIDE_COUNT = 4
LEAF_SIZE = 8  # cells along the side of the smallest block
LEAF_PORT_COUNT = SIDE_COUNT * LEAF_SIZE
SPLIT, JOIN_ROWS, JOIN_COLUMNS = range(3)


class Block(NamedTuple):
    """A hybrid matrix, with the port of each of its rows and columns as SIDE_COUNT × wire + side."""

    matrix: np.ndarray
    outputs: np.ndarray
    inputs: np.ndarray


@compiled
def reduce_array(g: np.ndarray, row_ohms: np.ndarray, column_ohms: np.ndarray) -> np.ndarray:
    """Return the transfer matrix in S, (rows, columns), of the conductances `g`.

    `row_ohms[j]` precedes cell j of every row, and `column_ohms[i]` follows cell i of every column.
    """
    rows, columns = g.shape
    # Depth first, to stay in cache; with a stack, because numba cannot cache a recursive function.
    tasks = [(SPLIT, 0, rows, 0, columns)]
    blocks = [Block(np.empty((0, 0)), np.empty(0, np.int64), np.empty(0, np.int64)) for _ in range(0)]
    while tasks:
        task, top, bottom, left, right = tasks.pop()
        height, width = bottom - top, right - left
        if task != SPLIT:
            load, source = blocks.pop(), blocks.pop()
            sides = (RIGHT, LEFT) if task == JOIN_ROWS else (TOP, BOTTOM)
            blocks.append(_join_blocks(source, load, sides))
        elif max(height, width) <= LEAF_SIZE:
            blocks.append(_build_leaf(g, row_ohms, column_ohms, (top, bottom, left, right)))
        elif width > height:
            split = left + _choose_split(width)
            tasks.append((JOIN_ROWS, top, bottom, left, right))
            tasks.append((SPLIT, top, bottom, split, right))
            tasks.append((SPLIT, top, bottom, left, split))
        else:
            split = top + _choose_split(height)
            tasks.append((JOIN_COLUMNS, top, bottom, left, right))
            tasks.append((SPLIT, top, split, left, right))
            tasks.append((SPLIT, split, bottom, left, right))
    root = blocks.pop()
    transfer = np.empty((rows, columns))
    for i, output in enumerate(root.outputs):
        for j, input_port in enumerate(root.inputs):
            transfer[input_port // SIDE_COUNT, output // SIDE_COUNT] = 0.0 - root.matrix[i, j]
    return transfer


@subroutine
def _choose_split(length: int) -> int:
    return (length + LEAF_SIZE - 1) // LEAF_SIZE // 2 * LEAF_SIZE


@subroutine(fastmath={"contract"}, error_model="numpy")
def _build_leaf(
    g: np.ndarray, row_ohms: np.ndarray, column_ohms: np.ndarray, bounds: tuple[int, ...]
) -> Block:
    """Extend the wires rightwards and upwards. Each cell connects two open ends, a rank-one update."""
    top, bottom, left, right = bounds
    size, height, width = LEAF_PORT_COUNT, bottom - top, right - left
    matrix = np.zeros((size, size))
    for port in range(0, size, SIDE_COUNT):
        matrix[port + LEFT, port + RIGHT] = matrix[port + RIGHT, port + LEFT] = -1
        matrix[port + TOP, port + BOTTOM] = matrix[port + BOTTOM, port + TOP] = -1
    difference = np.empty(size)
    for row in range(bottom - 1, top - 1, -1):
        for column in range(left, right):
            row_end, column_end = SIDE_COUNT * (row - top) + RIGHT, SIDE_COUNT * (column - left) + TOP
            matrix[row_end, row_end] -= row_ohms[column]
            matrix[column_end, column_end] -= column_ohms[row]
            for i in range(size):
                difference[i] = matrix[row_end, i] - matrix[column_end, i]
            loaded_g = g[row, column] / (1 + g[row, column] * (difference[column_end] - difference[row_end]))
            for i in range(size):
                weight = loaded_g * difference[i]
                if weight:
                    for j in range(size):
                        matrix[i, j] += weight * difference[j]

    # At the array's edge, right and top ports are open, left ones are only driven, bottom ones only sensed.
    is_inner = (left > 0, right < g.shape[1], top > 0, bottom < g.shape[0])
    outputs = _list_leaf_ports((is_inner[LEFT], is_inner[RIGHT], is_inner[TOP], True), height, width)
    inputs = _list_leaf_ports((True, is_inner[RIGHT], is_inner[TOP], is_inner[BOTTOM]), height, width)
    reduced = _take_submatrix(matrix, outputs, inputs)
    for ports in (outputs, inputs):
        for i, port in enumerate(ports):
            ports[i] += SIDE_COUNT * (top if port % SIDE_COUNT < TOP else left)
    return Block(reduced, outputs, inputs)


@subroutine
def _list_leaf_ports(is_included: tuple[bool, bool, bool, bool], height: int, width: int) -> np.ndarray:
    ports = np.empty(LEAF_PORT_COUNT, np.int64)
    count = 0
    for side in range(SIDE_COUNT):
        for wire in range(is_included[side] * (height if side < TOP else width)):
            ports[count] = SIDE_COUNT * wire + side
            count += 1
    return ports[:count]


@subroutine
def _join_blocks(source: Block, load: Block, sides: tuple[int, int]) -> Block:
    """Connect the current ports of `source` to the facing voltage ports of `load`, and eliminate both."""
    a_shared_out, a_out = _partition_ports(source.outputs, sides[0])
    a_shared_in, a_in = _partition_ports(source.inputs, sides[0])
    b_shared_out, b_out = _partition_ports(load.outputs, sides[1])
    b_shared_in, b_in = _partition_ports(load.inputs, sides[1])
    wire_count, a_count, input_count = len(a_shared_in), len(a_in), len(a_in) + len(b_in)

    # At the interface, `source` is a Thévenin equivalent (a) and `load` a Norton equivalent (b).
    negative_impedance = _take_submatrix(source.matrix, a_shared_out, a_shared_in)
    admittance = _take_submatrix(load.matrix, b_shared_out, b_shared_in)
    load_currents = _take_submatrix(load.matrix, b_shared_out, b_in)
    system = np.dot(negative_impedance, admittance)
    drops = np.dot(negative_impedance, load_currents)
    rhs = np.empty((wire_count, input_count))
    for i in range(wire_count):
        system[i, i] -= 1
        for j in range(a_count):
            rhs[i, j] = source.matrix[a_shared_out[i], a_in[j]]
        for j in range(len(b_in)):
            rhs[i, a_count + j] = -drops[i, j]

    # The interface voltages, and the currents into `source`, per unit of each remaining input.
    voltages = np.dot(np.ascontiguousarray(np.linalg.inv(system)), rhs)
    currents = np.dot(admittance, voltages, rhs)
    for i in range(wire_count):
        for j in range(len(b_in)):
            currents[i, a_count + j] += load_currents[i, j]
        for j in range(input_count):
            currents[i, j] = -currents[i, j]

    matrix = np.empty((len(a_out) + len(b_out), input_count))
    _fill_response(source.matrix, (a_out, a_shared_in, a_in), currents, 0, matrix[: len(a_out)])
    _fill_response(load.matrix, (b_out, b_shared_in, b_in), voltages, a_count, matrix[len(a_out) :])
    output_ports = _merge_ports(source.outputs, a_out, load.outputs, b_out)
    return Block(matrix, output_ports, _merge_ports(source.inputs, a_in, load.inputs, b_in))


@subroutine
def _fill_response(
    matrix: np.ndarray, indices: tuple[np.ndarray, ...], values: np.ndarray, offset: int, out: np.ndarray
) -> None:
    """Fill `out` with one block's response to `values` at its shared ports and to its own inputs."""
    outputs, shared, inputs = indices
    if len(outputs):
        np.dot(_take_submatrix(matrix, outputs, shared), values, out)
    for i in range(len(outputs)):
        source, target = matrix[outputs[i]], out[i, offset:]
        for j in range(len(inputs)):
            target[j] += source[np.uint64(inputs[j])]


@subroutine
def _partition_ports(ports: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the ports on `side`, and of the others. Facing sides have the same order."""
    on_side, others = np.empty(len(ports), np.int64), np.empty(len(ports), np.int64)
    count = 0
    for i, port in enumerate(ports):
        if port % SIDE_COUNT == side:
            on_side[count] = i
            count += 1
        else:
            others[i - count] = i
    return on_side[:count], others[: len(ports) - count]


@subroutine
def _merge_ports(
    a_ports: np.ndarray, a_indices: np.ndarray, b_ports: np.ndarray, b_indices: np.ndarray
) -> np.ndarray:
    ports = np.empty(len(a_indices) + len(b_indices), np.int64)
    for i, index in enumerate(a_indices):
        ports[i] = a_ports[index]
    for i, index in enumerate(b_indices):
        ports[len(a_indices) + i] = b_ports[index]
    return ports


@subroutine
def _take_submatrix(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    submatrix = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        for j in range(len(columns)):
            # An unsigned index avoids numba's negative-index check.
            submatrix[i, j] = matrix[np.uint64(rows[i]), np.uint64(columns[j])]
    return submatrix
