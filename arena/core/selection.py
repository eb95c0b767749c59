"""Selections of corpus rows by their column values."""

from typing import Annotated

import pandas as pd
from pydantic import BeforeValidator

# Corpus column -> the values that it may have. No values means any.
Values = Annotated[
    list[str], BeforeValidator(lambda v: [str(x) for x in (v if isinstance(v, list | tuple) else [v])])
]
Selection = dict[str, Values]


def describes_ai_only(column: str, humans: pd.DataFrame) -> bool:
    """Return whether `column`, such as `generator`, has no meaning for `humans`, and so is ignored."""
    return column == "generator" or bool((humans[column] == "").all())
