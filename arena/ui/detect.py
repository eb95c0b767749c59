"""`arena.detect`, and the files that it writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from arena.core.errors import ArenaError
from arena.core.files import write_csv
from arena.eval.detect.inputs import Texts
from arena.eval.detect.run import run_detection

# Only a file that starts like an earlier result is overwritten.
_RESULT_PREFIXES = {
    "out": ("id,score,flagged,verdict\n", "id,score,flagged\n"),
    "passages": ("id,start,end,score,flagged\n",),
    "report": ("<!doctype html>\n<!-- arena detect -->\n",),
}
_BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".docx", ".doc", ".pdf", ".parquet")


def detect(
    texts: Texts,
    *,
    human: Texts | None = None,
    ai: Texts | None = None,
    adapt_on: Texts | None = None,
    detector: Any = None,
    fpr: float | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    passages: str | Path | None = None,
    report: str | Path | None = None,
) -> pd.DataFrame:
    """Give each text a verdict. A flag is evidence about a text, never proof about a person.

    Args:
        texts: The texts to score. Each input is a path, a corpus's name, a frame or a list of strings.
        human: Known human texts of the same kind. They set the threshold.
        ai: Known AI texts.
        adapt_on: Texts to adapt on instead of `texts`.
        detector: A name, a `Spec`, a `Detector`, a function or a run's lane. By default `adaptive`.
        fpr: The false-positive rate. By default 0.01.
        settings: As for `--set`, such as `{"seed": 1}`.
        out: A CSV file for the rows.
        passages: A CSV file for `id, start, end, score, flagged`, with offsets in the texts as given.
        report: An HTML file for the summary, the unusual groups and the flagged texts.

    Returns:
        `id`, `score`, `flagged` and `verdict` for each text, with the summary in `.attrs`. The verdict is
        "flagged", "not flagged", "unusual" or "unscored".

    Example:
        rows = arena.detect("essays.csv", human="known.csv", report="findings.html")
    """
    files = {
        key: Path(path) for key, path in zip(_RESULT_PREFIXES, (out, passages, report), strict=True) if path
    }
    if len({path.resolve() for path in files.values()}) < len(files):
        raise ArenaError("--out, --passages and --report need different files.")
    for key, path in files.items():
        if path.suffix.lower() in _BINARY_SUFFIXES:
            suffix = ".html" if key == "report" else ".csv"
            raise ArenaError(f"--{key} cannot write {path.suffix} files. Name it {path.with_suffix(suffix)}.")
        if path.exists() and not _has_prefix(path, _RESULT_PREFIXES[key]):
            raise ArenaError(f"{path} exists, and is not an earlier result. Choose another --{key}.")
    detection = run_detection(
        texts,
        human,
        ai,
        adapt_on,
        detector,
        fpr,
        settings,
        "all" if passages else "flagged" if report else "none",
    )
    result = detection.rows[["id", "score", "flagged", "verdict"]].copy()
    if out:
        write_csv(files["out"], result)
    if passages:
        write_csv(files["passages"], detection.passages)
    if report:
        from .report.detection import write_detection_page

        write_detection_page(files["report"], detection)
    result.attrs.update(detection.summary.items())
    return result


def _has_prefix(path: Path, prefixes: tuple[str, ...]) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return not (start := file.read(100)) or start.startswith(prefixes)
