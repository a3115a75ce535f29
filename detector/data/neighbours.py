"""Approximate nearest-neighbour search in O(n log n) time for any distribution of points.

An exact search, such as a k-d tree's, takes quadratic time on the frames of a fixed camera. Here the points are
bisected along random directions, and compared within the resulting blocks. About one bisection in a hundred separates
two close points, so they almost always share a block in one of several rounds.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_EXHAUSTIVE_POINTS = 1500
_BLOCK_SIZE = 256
_ROUND_COUNT = 4


def find_close_pairs(
    points: NDArray[Any], tolerance: float, neighbour_count: int, among: slice = slice(None)
) -> NDArray[np.intp]:
    """Return (P, 2) row indices: each of the (N, K) `points` with its `neighbour_count` nearest rows of `among`.

    Only pairs that differ by at most `tolerance` in every column are returned.
    """
    values = points.astype(np.float32)
    all_rows = np.arange(len(points))
    is_reference = np.zeros(len(points), bool)
    is_reference[among] = True
    if len(points) <= _MAX_EXHAUSTIVE_POINTS:
        blocks: Iterator[NDArray[np.intp]] = iter([all_rows])
    else:
        generator = np.random.default_rng(0)
        blocks = itertools.chain(*(_split_blocks(values, all_rows, generator) for _ in range(_ROUND_COUNT)))
    pair_batches = [np.empty((0, 2), np.intp)]
    for rows in blocks:
        for pairs in _find_nearest(values, rows, rows[is_reference[rows]], neighbour_count):
            pair_batches.append(pairs[np.abs(values[pairs[:, 0]] - values[pairs[:, 1]]).max(axis=1) <= tolerance])
    pairs = np.unique(np.vstack(pair_batches), axis=0)
    distances = np.square(values[pairs[:, 0]] - values[pairs[:, 1]]).sum(axis=1)
    pairs = pairs[np.lexsort((distances, pairs[:, 0]))]
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    return pairs[ranks < neighbour_count]


def label_components(node_count: int, edges: NDArray[np.intp]) -> NDArray[np.int32]:
    """Return the (node_count,) connected component of each node of a graph with (P, 2) `edges`."""
    if not len(edges):
        return np.arange(node_count, dtype=np.int32)
    from scipy.sparse import coo_array, csgraph  # slow to import

    graph = coo_array((np.ones(len(edges)), edges.T), shape=(node_count, node_count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int32)


def link_equal_keys(keys: NDArray[Any], is_valid: NDArray[np.bool_] | None = None) -> NDArray[np.intp]:
    """Return (P, 2) edges that connect each valid row of the (N,) `keys` to the first valid row with an equal key."""
    rows = np.arange(len(keys)) if is_valid is None else np.flatnonzero(is_valid)
    _, first_positions, key_indices = np.unique(keys[rows], return_index=True, return_inverse=True)
    edges = np.column_stack([rows, rows[first_positions[key_indices]]])
    return edges[edges[:, 0] != edges[:, 1]]


def _split_blocks(
    values: NDArray[np.float32], rows: NDArray[np.intp], generator: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    if len(rows) <= _BLOCK_SIZE:
        yield rows
        return
    projections = values[rows] @ generator.standard_normal(values.shape[1], np.float32)
    for half in np.array_split(rows[np.argsort(projections, kind="stable")], 2):
        yield from _split_blocks(values, half, generator)


def _find_nearest(
    values: NDArray[np.float32], rows: NDArray[np.intp], reference_rows: NDArray[np.intp], neighbour_count: int
) -> Iterator[NDArray[np.intp]]:
    if not len(reference_rows):
        return
    # Centring on one point keeps the values, and so the float32 rounding error, small.
    queries = values[rows] - values[rows[0]]
    references = values[reference_rows] - values[rows[0]]
    distances = np.square(references).sum(axis=1) - 2 * queries @ references.T  # minus a constant for each row
    distances[rows[:, None] == reference_rows] = np.inf
    for _ in range(neighbour_count):
        nearest = np.arange(len(rows)), distances.argmin(axis=1)
        yield np.column_stack([rows, reference_rows[nearest[1]]])[np.isfinite(distances[nearest])]
        distances[nearest] = np.inf
