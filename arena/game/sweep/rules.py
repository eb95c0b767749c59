"""The settings under `sweep`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from arena.core.settings import Settings

NAIVE_CASE = "naive AI text"  # the case with no evader


class Curve(Settings):
    """Plays one case again, with other values of one setting.

    Args:
        title: The figure's title.
        axis: The label of its horizontal axis.
        case: The case to play again.
        key: The setting to vary.
        values: The values to give it.
        name: The name of each point's case, with `{}` for its value.
        naive: The position on the curve of texts that no evader has touched.
        measured: Position each point by the share of words really `changed` or `kept`, not by its setting.
        compare: The baselines play it too.
    """

    title: str
    axis: str
    case: str
    key: str
    values: list[int | float] = Field(min_length=1)
    name: str
    naive: float | None = None
    measured: Literal["changed", "kept"] | None = None
    compare: bool = False

    def name_points(self) -> dict[str, int | float]:
        """Return each of `values`, by the name of its case."""
        return {self.name.replace("{}", _format_value(value)): value for value in self.values}


class AuditRules(Settings):
    """What an audit plays, in place of a sweep's axes. `arena audit` has these from `scenarios/audit.toml`.

    Args:
        baselines: The detectors to compare with.
        cases: A table of the page's name for a case -> its evader.
        columns: Corpus columns. Each of a column's four commonest values is a kind of new human. Of a numeric
            column, the latest third is.
        drafted: The cases that are judged only on the texts that have drafts.
    """

    baselines: list[Any] = Field(default_factory=list)
    cases: dict[str, Any] = Field(default_factory=dict)
    columns: list[str] = Field(default_factory=list)
    drafted: list[str] = Field(default_factory=list)
    curves: dict[str, Curve] = Field(default_factory=dict)

    def get_base_case(self, name: str) -> str:
        """Return the case that the curve point `name` varies, or `name` itself if it is no such point."""
        return next((curve.case for curve in self.curves.values() if name in curve.name_points()), name)


def _format_value(value: float) -> str:
    """Format an integer as a count, and any other `value` as a percentage."""
    return str(value) if isinstance(value, int) else f"{value * 100:g}%"


class Axis(Settings):
    """One axis of a sweep's grid. It becomes a column of `results.csv`.

    Args:
        keys: The settings that each value goes into. `{column}` in a key stands for `sweep.column`.
        values: A list, or a table of name -> value. By default, the AI texts' values in `sweep.column`.
        all: Add one more value, named "all", that selects any text.
        optional: Values to leave out if the corpus cannot play them.
    """

    keys: list[str]
    values: list[Any] | dict[str, Any] | None = None
    all: bool = False
    optional: list[str] = Field(default_factory=list)


class Separability(Settings):
    """Also write `lda.csv` and `separability.csv`. The sweep needs axes named `train` and `test`.

    Args:
        embedder: The Hugging Face sentence encoder.
        sentences: How many sentences to embed from each source.
    """

    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    sentences: Annotated[int, Field(ge=20)] = 5000


class SweepRules(Settings):
    """A grid of up to 10,000 games, called cells. A model that cells share is trained and stored once.

    A crash is shown as its game ends, and a sweep whose first five games all fail stops.

    Args:
        seeds: How many seeds to play, counted up from the scenario's. One seed's cells share their splits.
        column: The corpus column that gives an axis its default values.
        workers: Local processes. By default there is one for each core, or up to `processes_per_gpu` for
            each GPU if a player `needs` the neural extra or a setting names a local model. A sweep stays in
            one process if its calls count against a cap, or if it has Python objects as players.
        cluster: A Ray cluster's address, which needs the `cluster` extra, and `RAY_AUTH_TOKEN` if the cluster
            has a token. Every node needs the same installed players, but no shared disk. Ray plays nothing
            under a cap, and plays a killed worker's cells again.
        rank: The axis of evaders. Naming it makes the sweep a tournament.
        hosts: Players named for a tournament join its own. False makes them replace those of their side.
    """

    seeds: PositiveInt = 1
    axes: dict[Annotated[str, Field(pattern=r"^[a-z]\w*$")], Axis] = Field(default_factory=dict)
    column: str = "generator"
    workers: PositiveInt | None = None
    cluster: str | None = None
    separability: Separability | None = None
    rank: str | None = None
    audit: AuditRules | None = None
    hosts: bool = True
