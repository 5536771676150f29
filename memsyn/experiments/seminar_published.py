"""The numbers of Mei et al., as printed. Each row follows the order of `DATA_SETS`."""

from memsyn.datasets.dataset import Dataset
from memsyn.networks.continual.strategy import Strategy

DATA_SETS = ("mnist", "n-mnist", "fashion-mnist", "mstar")

TABLE_1 = {
    "seminar": (0.861, 0.825, 0.735, 0.747),
    "si": (0.197, 0.195, 0.182, 0.325),
    "ewc": (0.196, 0.196, 0.185, 0.321),
    "er": (0.757, 0.725, 0.624, 0.692),
    "nispa": (0.757, 0.725, 0.624, 0.692),
    "ags-cl": (0.514, 0.466, 0.431, 0.536),
    "oracle": (0.971, 0.954, 0.879, 0.795),
}

TABLE_2 = {
    "seminar": (0.861, 0.825, 0.735, 0.747),
    "mi": (0.791, 0.773, 0.678, 0.710),
    "se-er": (0.795, 0.789, 0.668, 0.721),
    "er": (0.755, 0.725, 0.624, 0.692),
}

# By method and exemplars per class. The oracle's row is that of Table 1.
TABLE_3 = {
    ("seminar", 50): (0.705, 0.657, 0.603, 0.554),
    ("seminar", 100): (0.794, 0.743, 0.703, 0.651),
    ("seminar", 150): (0.861, 0.825, 0.735, 0.747),
    ("er", 50): (0.615, 0.632, 0.507, 0.543),
    ("er", 100): (0.733, 0.694, 0.627, 0.618),
    ("er", 150): (0.757, 0.725, 0.623, 0.692),
    ("nispa", 50): (0.676, 0.639, 0.583, 0.571),
    ("nispa", 100): (0.758, 0.724, 0.631, 0.648),
    ("nispa", 150): (0.802, 0.786, 0.678, 0.705),
}

# By the fraction of important nodes.
TABLE_4 = {
    0.05: (0.793, 0.775, 0.681, 0.683),
    0.10: (0.801, 0.792, 0.715, 0.697),
    0.25: (0.861, 0.801, 0.718, 0.717),
    0.40: (0.811, 0.773, 0.653, 0.673),
}

# The accuracy margins that the text quotes, in percentage points, over all four data sets (§5.1, §5.2.2).
ACCURACY_MARGINS = {
    ("seminar", ("er", "nispa", "ags-cl", "ewc", "si")): "4.0 to 5.9 (4.2 on MSTAR)",
    ("seminar", ("se-er",)): "2.6 to 6.6",
    ("mi", ("er",)): "1.8 to 5.4",
}


def get_published_accuracy(data: Dataset, strategy: Strategy, classes_per_task: int) -> float | None:
    """Return the paper's software accuracy, or None. NISPA's is from Table 3, since Table 1 repeats ER's."""
    if data.name not in DATA_SETS or (classes_per_task != 2 and strategy.method != "oracle"):
        return None
    row = TABLE_3.get((strategy.method, strategy.exemplars))
    if strategy.exemplars == 150 or not strategy.components.replay_policy:
        row = (TABLE_2 | TABLE_1).get(strategy.method) if strategy.method != "nispa" else row
    return row[DATA_SETS.index(data.name)] if row else None
