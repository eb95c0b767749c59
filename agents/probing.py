"""Measures each edit's effect on the oracle's score, by ridge regression over randomly edited passages."""

from array import array
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import batched, count
from random import Random

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import logit

from arena import Oracle, Spec, Turn
from arena.toolkit import build
from arena.toolkit.editing import (
    Edit,
    Editor,
    apply_edits,
    get_rule_name,
    load_lexicon,
    select_compatible_edits,
)
from arena.toolkit.text import count_words, split_sentences

_MIN_PASSAGE_WORDS = 60
_GROUP_SIZE = 12  # probes that use the same blocks
_EXPLOIT_PROBABILITY = 0.5  # that a probe uses an option exactly if the best candidate so far does
_EXPLORE_PROBABILITY = 0.4  # otherwise, that it uses the option
_RIDGE_DAMPING = 1.5
_INTERCEPT_SCALE = 20.0  # so that the penalty barely shrinks the passages' intercepts

_Probe = tuple[str, list[str]]  # a text, and the name of an option for each time that it was applied


class Prober:
    """Probes an oracle, and accumulates the results. An option is the name of a rule or of a block.

    Args:
        texts: The practice texts that probes are made from.
        blocks: Whole humanizers, each applied or not after the rules.

    Attributes:
        rules: The word swaps and sentence edits, by option name.
        blocks: The blocks, by option name.
    """

    def __init__(self, texts: Sequence[str], blocks: Sequence[Spec] = ()) -> None:
        self.rules, self._passages, self._edits = _find_edits(tuple(texts))
        self.blocks = {f"{block.label} (block {index})": block for index, block in enumerate(blocks, 1)}
        # A CSR matrix with a row for each probe and a column for each option.
        self._columns_by_option: dict[str, int] = defaultdict(count().__next__)
        self._column_indices, self._row_offsets = array("i"), array("i", [0])
        self._passage_indices: list[int] = []
        self._logits: list[float] = []

    def run_probes(self, oracle: Oracle, probe_count: int, best: Container[str], random: Random) -> None:
        """Score up to `probe_count` new probes, biased towards the options in `best`."""
        order = random.sample(range(len(self._passages)), len(self._passages))
        indices = np.resize(order, min(probe_count, oracle.left)).tolist() if order else []
        groups = batched(indices, _GROUP_SIZE, strict=False)
        probes = [probe for group in groups for probe in self._draw_probes(group, best, random)]
        logits = logit(np.clip(oracle([text for text, _ in probes]), 1e-4, 1 - 1e-4))
        for row in np.flatnonzero(~np.isnan(logits)).tolist():
            self._column_indices.extend(map(self._columns_by_option.__getitem__, probes[row][1]))
            self._row_offsets.append(len(self._column_indices))
            self._passage_indices.append(indices[row])
            self._logits.append(logits[row])

    def count_uses(self) -> dict[str, int]:
        return dict(zip(self._columns_by_option, np.bincount(self._column_indices).tolist(), strict=True))

    def estimate_effects(self) -> dict[str, float]:
        """Return each option's change to the logit of P(AI). Each passage has its own intercept."""
        if not self._columns_by_option:
            return {}
        logits, columns = np.array(self._logits), np.array(self._column_indices)
        uses = sparse.csr_array((np.ones(len(columns)), columns, np.array(self._row_offsets)))
        positions = np.arange(len(logits)), self._passage_indices
        intercepts = sparse.csr_array((np.full(len(logits), _INTERCEPT_SCALE), positions))
        design = sparse.hstack([uses, intercepts])
        effects, *_ = lsqr(design, logits - logits.mean(), damp=_RIDGE_DAMPING, iter_lim=300)
        return dict(zip(self._columns_by_option, effects.tolist(), strict=False))

    def _draw_probes(self, indices: Sequence[int], best: Container[str], random: Random) -> list[_Probe]:
        """Return the passages at `indices`, each with its own random edits, and all with the same blocks."""

        def is_selected(option: str) -> bool:
            if best and random.random() < _EXPLOIT_PROBABILITY:
                return option in best
            return random.random() < _EXPLORE_PROBABILITY

        probes = []
        for index in indices:
            selected = [edit for edit in self._edits[index] if is_selected(edit.name)]
            random.shuffle(selected)
            edits = select_compatible_edits(selected)
            probes.append((apply_edits(self._passages[index], edits), [edit.name for edit in edits]))
        for option in list(filter(is_selected, self.blocks)):
            humanizer = build("humanizer", self.blocks[option], random.getrandbits(31))
            attempts = humanizer.rewrite_all([text for text, _ in probes])
            probes = [
                (attempt, [*options, option])
                if isinstance(attempt, str) and attempt != text
                else (text, options)
                for (text, options), attempt in zip(probes, attempts, strict=True)
            ]
        return probes


def measure_edit_effects(turn: Turn, probe_count: int, seed: int) -> dict[str, float]:
    """Return each built-in edit's change to the logit of P(AI), for the `effects` setting of `greedy`."""
    prober = Prober(turn.texts)
    prober.run_probes(turn.oracle, probe_count, (), Random(seed))
    return {name: round(effect, 3) for name, effect in prober.estimate_effects().items()}


@lru_cache(maxsize=2)  # a game's turns share their practice texts, with or without the confirmation texts
def _find_edits(texts: tuple[str, ...]) -> tuple[dict[str, str], list[str], list[list[Edit]]]:
    """Return the rules by name, the passages of `texts`, and each passage's possible edits."""
    rules = {get_rule_name(rule): rule for rule in load_lexicon()}
    passages = [passage for text in texts for passage in _split_passages(text)]
    return rules, passages, list(map(Editor(list(rules.values())).find_edits, passages))


def _split_passages(text: str) -> Iterator[str]:
    """Yield runs of whole sentences, of about 60 to 120 words. A longer probe would dilute each edit."""
    passage, words_left = "", count_words(text)
    for sentence in split_sentences(text):
        passage += sentence
        words_left -= count_words(sentence)
        if words_left >= _MIN_PASSAGE_WORDS and count_words(passage) >= _MIN_PASSAGE_WORDS:
            yield passage.strip()
            passage = ""
    if passage.strip():
        yield passage.strip()
