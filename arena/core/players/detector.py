"""The detector's contract."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import ArrayLike

from arena.core.meter import Forecast

from .player import Player

Label = Literal["human", "ai"]
Unit = Literal["document", "sentence"]


class Caution(NamedTuple):
    """Why a threshold set on the known humans cannot be trusted for the batch's.

    Attributes:
        floor: No lower score is flagged. Infinity withholds all flags.
        reason: The explanation shown to the user.
    """

    floor: float
    reason: str


class Unusual(NamedTuple):
    """Why a text is not flagged: it is out of distribution, and not shown to be AI. Equal ones are grouped.

    Attributes:
        marks: What sets the group apart, in a few words.
    """

    marks: str


class Query(NamedTuple):
    """A text that someone, an evader or an honest writer, checked against the release."""

    text: str
    flagged: bool


class Passage(NamedTuple):
    """`text[start:end]`, and its score."""

    start: int
    end: int
    score: float


class Annotator(Protocol):
    """True labels for a few texts of the batch, within `budget.labels`."""

    @property
    def left(self) -> int:
        """Labels left in this round."""

    def __call__(self, texts: Sequence[str]) -> list[Label]:
        """The label of each text. Asking for more than is left raises BudgetExhausted."""


@dataclass(frozen=True)
class Capabilities:
    """What a detector can do, read once from the methods and attributes that it declares.

    Attributes:
        fit, observe, adapt, ask, passages, unusual, save, load: Whether it defines that method.
        share: It estimates a share of AI text, and flags none.

    The other fields are the `Detector` attributes of the same names.
    """

    fit: bool
    observe: bool
    adapt: bool
    ask: bool
    passages: bool
    unusual: bool
    save: bool
    load: bool
    share: bool
    probabilities: bool
    own_threshold: bool
    labels: tuple[Label, ...]
    units: tuple[Unit, ...]
    effort: float
    cross_fitted: bool
    min_words: int
    remembers: bool
    saved_megabytes: float
    gpu_megabytes: float

    @property
    def is_storable(self) -> bool:
        return self.save and self.load


OPTIONAL_METHODS = ("fit", "observe", "adapt", "ask", "passages", "unusual", "save", "load")
DECLARED_ATTRIBUTES = tuple(
    name for name in Capabilities.__dataclass_fields__ if name not in (*OPTIONAL_METHODS, "share")
)


class Detector(Player):
    """Scores texts, higher for AI. Only `score` is required.

    Every model is a new instance, which is given `fit`, `observe`, `adapt` and `ask`, in that order. A text's
    score must not depend on the texts beside it. Without `save` and `load`, a resumed game trains it again
    from the same seed.

    Attributes:
        probabilities: Its scores are P(AI), with a threshold of 0.5. The referee calibrates any others.
        own_threshold: Its maker set that threshold, so `arena detect` can do without known humans.
        labels: The labelled text that `fit` may be given, such as `("human",)`.
        units: What it can be asked to score. With `("document",)` it gets no sentences.
        effort: Its run time relative to an n-gram model's, by which lanes are scheduled on cores.
        cross_fitted: A text that it learnt from is scored by a model that saw no text of its group, so
            `arena detect` need hold none out.
        min_words: `arena detect` leaves a shorter text unscored.
        remembers: It relies on `memory`, so the game must draw batches that share no text.
        saved_megabytes: The approximate size of what `save` writes, for a sweep's disk estimate.
        gpu_megabytes: The most GPU memory that its lane needs, so that several can share a GPU.
        sentence_threshold: With `probabilities`, the score at which a sentence is as likely AI as human.
            Training may set it, since a model of documents shifts the scores of shorter texts.
        groups: Set before `fit`. It maps each labelled text to a number that a human text shares with its
            mirrors.
        memory: Set before `fit`. It is what the last round's model left here, as JSON data or numpy arrays.
            It is carried over only where batches share no text, since repeats would give the labels away.

    Example:
        class LongWords(Detector):
            def score(self, texts):
                return [len(text) / len(text.split()) for text in texts]
    """

    probabilities: bool = False
    own_threshold: bool = False
    labels: tuple[Label, ...] = ("human", "ai")
    units: tuple[Unit, ...] = ("document", "sentence")
    effort: float = 1
    cross_fitted: bool = False
    min_words: int = 0
    remembers: bool = False
    saved_megabytes: float = 1
    gpu_megabytes: float = float("inf")
    sentence_threshold: float = 0.5

    groups: Mapping[str, int] = MappingProxyType({})
    memory: dict[str, Any]

    @abstractmethod
    def score(self, texts: Sequence[str]) -> ArrayLike:
        """Return one float for each of `texts`: higher for AI, NaN where it cannot say. It must not learn."""

    def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
        """Learn from texts labelled `human` and `ai`."""

    def observe(self, queries: Sequence[Query]) -> None:
        """See this round's `queries` to the release, in random order."""

    def adapt(self, batch: Sequence[str]) -> None:
        """Learn from the unlabelled `batch`."""

    def ask(self, annotator: Annotator) -> None:
        """Buy true labels of some texts of the batch from `annotator`, and learn from them."""

    def passages(self, texts: Sequence[str]) -> Sequence[Sequence[Passage]]:
        """Return the scored passages of each of `texts`, on the scale of `score`."""
        return [[] for _ in texts]

    def unusual(self, texts: Sequence[str], threshold: float) -> Sequence[Unusual | None]:
        """Return for each of `texts` why it is unusual, or None. An unusual text is never flagged.

        Any other is flagged if its score reaches `threshold`.
        """
        return [None] * len(texts)

    def find_mislabelled(self, human: Sequence[str]) -> set[str]:
        """Return those of the known `human` texts that look like AI text. They set no threshold."""
        return set()

    def caution(self, fpr: float) -> Caution | None:
        """Return a warning about the threshold for the false-positive rate `fpr`, or None."""
        return None

    def save(self, folder: Path) -> None:
        """Write what `score` needs into the empty `folder`, without pickle."""

    def load(self, folder: Path) -> None:
        """Restore what `save` wrote into `folder`, in place of training."""

    @cached_property
    def capabilities(self) -> Capabilities:
        """What this detector declares. Arena reads nothing else to decide how to use it."""
        declared: dict[str, Any] = {name: getattr(self, name) for name in DECLARED_ATTRIBUTES}
        declared |= {name: self._defines_method(name) for name in OPTIONAL_METHODS}
        return Capabilities(**declared, share=isinstance(self, ShareEstimator))

    def _defines_method(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Detector, name)

    def check_declarations(self) -> None:
        if not set(self.labels) <= {"human", "ai"}:
            raise ValueError(f'labels must be a tuple of "human" or "ai", not {self.labels!r}')
        if not isinstance(self, ShareEstimator) and set(self.units) - {"sentence"} != {"document"}:
            raise ValueError(f'units must be ("document",) or ("document", "sentence"), not {self.units!r}')

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        """Return what scoring `texts` texts of `tokens` tokens each would use of paid services."""
        return []


class Share(NamedTuple):
    """A share of AI text, and its 95% interval. NaN where it is not identifiable."""

    value: float
    low: float
    high: float


class ShareEstimator(Detector):
    """A detector that estimates the share of AI sentences in many texts, and flags none."""

    probabilities = True
    units = ()

    @abstractmethod
    def share(self, texts: Sequence[str], resamples: int) -> Share:
        """Return the AI share of `texts`. With no bootstrap `resamples`, the interval may be NaN."""

    def score(self, texts: Sequence[str]) -> list[float]:
        """Return each text's own share. Only an evader's oracle asks for this."""
        return [self.share([text], 0).value for text in texts]
