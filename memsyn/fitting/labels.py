"""Labels of reads, which are categorical since that takes a fraction of the memory of text."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals


def create_labels(*columns: Any) -> pd.Categorical:
    """Return a text label for each combination of the values in `columns`; it is missing where one is."""
    groups = pd.DataFrame(dict(enumerate(columns)), copy=False).groupby(list(range(len(columns))), sort=False)
    names = pd.Index(map(str, groups.size().index), dtype=object)
    return pd.Categorical.from_codes(groups.ngroup().fillna(-1).to_numpy(np.int32), names)


def repeat_label(name: str, count: int) -> pd.Categorical:
    """Return `count` labels `name`."""
    return pd.Categorical.from_codes(np.zeros(count, np.int8), pd.Index([name], dtype=object))


def group_rows(rows: pd.DataFrame, *roles: str) -> Any:
    """Group `rows` by those of `roles` that it has; with none, all rows are one group."""
    return rows.groupby([role for role in roles if role in rows] or np.zeros(len(rows)), dropna=False)


def sort_groups(rows: pd.DataFrame, *roles: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the row positions in the order of their groups, and where one group follows another.

    The groups are those of `group_rows`, which takes four times the memory.
    """
    labels = [rows[role].astype("category").array.codes for role in roles[::-1] if role in rows]
    order = (np.lexsort(labels) if labels else np.arange(len(rows))).astype(np.int32)
    is_boundary = np.zeros(len(rows), bool)
    for codes in labels:
        is_boundary[1:] |= np.diff(codes[order]) != 0
    return order, is_boundary


def split_groups(rows: pd.DataFrame, *roles: str) -> list[np.ndarray]:
    """Return the ascending row positions of each group of `group_rows`."""
    order, is_boundary = sort_groups(rows, *roles)
    return np.split(order, np.flatnonzero(is_boundary))


def concatenate_rows(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate tables of reads, keeping their labels categorical."""
    if len(frames) == 1:
        return frames[0].reset_index(drop=True)
    shared = set.intersection(*(set(rows.select_dtypes("category")) for rows in frames))
    rows = pd.concat([rows.drop(columns=list(shared)) for rows in frames], ignore_index=True)
    return rows.assign(**{name: union_categoricals([part[name] for part in frames]) for name in shared})
