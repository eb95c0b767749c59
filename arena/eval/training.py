"""The one way in which any detector is trained: in a game, in `detect`, in a check or in a simulation."""

from collections.abc import Mapping, Sequence
from typing import Any

from arena.core.players.detector import Annotator, Detector, Query


def train(
    detector: Detector,
    human: Sequence[str],
    ai: Sequence[str],
    batch: Sequence[str] | None = None,
    *,
    groups: Mapping[str, int] | None = None,
    memory: dict[str, Any] | None = None,
    queries: Sequence[Query] = (),
    annotator: Annotator | None = None,
) -> Detector:
    """Fit a new detector, and adapt it to a batch if there is one.

    Args:
        detector: A new instance. It sees only the labelled texts that it declares.
        human, ai: The labelled texts.
        batch: Unlabelled texts.
        groups: A group number for each labelled text.
        memory: What its last model remembered. It is updated in place.
        queries: What its last release was asked.
        annotator: Sells true labels of the batch.

    Returns:
        The same detector, ready to score.
    """
    capabilities = detector.capabilities
    human, ai = (
        list(texts) if label in capabilities.labels else [] for label, texts in (("human", human), ("ai", ai))
    )
    detector.groups = {text: groups[text] for text in (*human, *ai)} if groups else {}
    # The constructor may have given the memory initial values.
    detector.memory = getattr(detector, "memory", {}) | (memory or {})
    detector.fit(human, ai)
    if queries and capabilities.observe:
        detector.observe(list(queries))
    if batch is not None and capabilities.adapt:
        detector.adapt(list(batch))
    if batch is not None and capabilities.ask and annotator and annotator.left:
        detector.ask(annotator)
    if memory is not None:
        memory.clear()
        memory.update(detector.memory)
    return detector
