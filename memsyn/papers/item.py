"""One table or figure of a paper, regenerated."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd


class PaperItem(NamedTuple):
    """An item's title, its table and the paths of its PNG figures."""

    title: str
    table: pd.DataFrame  # with the published number beside ours, where the paper gives one
    figures: list[Path]
