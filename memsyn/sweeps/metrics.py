"""Which result columns are a study's metrics, and whether higher or lower values are better."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd

type Direction = Literal["higher", "lower"]

# The first match counts, so that "accuracy_loss" is a loss.
_DIRECTION_WORDS: dict[Direction, str] = {
    "lower": "loss|error|err|drop|n?r?mse|mae|mape|perplexity|ppl|nll|wer|cer|ber|fid|distance|divergence|kl"
    "|joules|m2|latency",
    "higher": "accuracy|acc|top[15]|f1|auc|auroc|p?snr|ssim|bleu|rouge|m?iou|precision|recall|r2|reward|tops",
}
_AUXILIARY_COLUMNS = re.compile(
    r"trial|training(_index)?|task|software_.*|(weight|multiplication)_fraction"
    r"|.*_(joules|seconds|m2|mm2)|(.*_)?(cells|writes|operations)|tops(_.*)?"
)


def list_metrics(table: pd.DataFrame, run: Mapping[str, Any]) -> list[str]:
    """Return `accuracy` and the columns that are declared or have a `software_` value, in table order.

    If there is no such column, every numeric column other than the axes, indices and costs is a metric.
    """
    declared = {"accuracy", *run.get("metric_directions", ())}
    numeric = [name for name in table.select_dtypes("number") if name not in run["axes"]]
    metrics = [name for name in numeric if name in declared or f"software_{name}" in table]
    return metrics or [name for name in numeric if not _AUXILIARY_COLUMNS.fullmatch(name)]


def get_direction(metric: str, run: Mapping[str, Any]) -> Direction | None:
    """Return the direction that the experiment declares, else that of a standard name, else None."""
    if declared := run.get("metric_directions", {}).get(metric):
        return declared
    words = re.findall(r"[a-z0-9]+", metric.lower())
    if {"neg", "negative", "minus", "inverse"} & set(words):
        return None
    matches = (
        key for key, pattern in _DIRECTION_WORDS.items() if any(re.fullmatch(pattern, w) for w in words)
    )
    return next(matches, None)


def is_percentage(table: pd.DataFrame, metric: str) -> bool:
    """Return whether `metric` is an accuracy from 0 to 1, which tables and figures show in percent."""
    return metric == "accuracy" and bool(table[metric].dropna().between(-1, 2).all())
