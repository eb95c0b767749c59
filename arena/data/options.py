"""The `read.*` settings."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, ConfigDict, Field, PositiveInt, StringConstraints, field_validator

from arena.core.document import LABELS as LABELS
from arena.core.selection import Values
from arena.core.settings import Settings

Name = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
Names = Annotated[Values, AfterValidator(lambda names: [name.strip().lower() for name in names])]


class ReadOptions(Settings):
    """How to read a corpus, and which of its rows to keep.

    Args:
        columns: Arena's name for a column -> the file's, as in `read.columns.text=body`. `human` and `ai`
            name the columns, or the directories, that hold the texts of that label, and may be lists.
        labels: A label as the file spells it -> `human` or `ai`, as in `read.labels.1=ai`. A label of 1 is
            never guessed, because corpora differ.
        encoding: That of all the command's CSV, TSV and text files, such as `cp1252`. JSON is always UTF-8.
        sheet: The sheet of a workbook, where several have texts.
        where: A column -> the values that a row may have. An empty list allows any. A human text passes a
            condition on `generator`, or on a column that it leaves blank.
        where_human: Further conditions, for human rows only.
        one_ai_per: Keep one random AI text a group for each combination of values in these columns and in
            those of `where`.
        sample: Keep a random sample of this many whole groups.
        seed: The seed of `sample` and `one_ai_per`.
        max_mb: The most text to hold in memory.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column or sheet may be called 2024

    columns: dict[Name, Name | list[Name]] = Field(default_factory=dict)
    labels: dict[Name, Literal["human", "ai"]] = Field(default_factory=dict)
    encoding: str = "utf-8"
    sheet: Name | None = None
    where: dict[Name, Values] = Field(default_factory=dict)
    where_human: dict[Name, Values] = Field(default_factory=dict)
    one_ai_per: Names | None = None
    sample: PositiveInt | None = None
    seed: int = 0
    max_mb: PositiveInt = 150

    optional: ClassVar[tuple[str, ...]] = ()  # of `columns`, those that a file may lack
    reader_version: ClassVar[int] = 3

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: dict[str, str | list[str]]) -> dict[str, str | list[str]]:
        if any(isinstance(source, list) and target not in LABELS for target, source in columns.items()):
            raise ValueError("only human and ai can name several columns")
        return columns

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            " ".encode(encoding)
        except LookupError:
            raise ValueError("it must be an encoding, such as cp1252, utf-16 or gbk") from None
        return encoding

    @property
    def renames(self) -> dict[str, str]:
        return {target: str(source) for target, source in self.columns.items() if target not in LABELS}

    @property
    def labels_by_name(self) -> dict[str, str]:
        """Each column or directory that `columns.human` and `columns.ai` name -> its label."""
        declared = {label: self.columns.get(label, []) for label in LABELS}
        return {
            name: label
            for label, names in declared.items()
            for name in ([names] if isinstance(names, str) else names)
        }


class Version1ReadOptions(ReadOptions):
    """Reads as Arena did for runs of format 1, so that they reproduce their corpus hash."""

    reader_version = 1


class Version2ReadOptions(ReadOptions):
    """Reads as Arena did for runs of format 2."""

    reader_version = 2
