"""For each text, the fewest edits that bring it under the detector's threshold."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from arena import Attack, Attempt, Source
from arena.toolkit import Floats, Fraction
from arena.toolkit.editing import Edit, Editor, apply_edits, load_lexicon, select_compatible_edits

_THRESHOLD = 0.5
_MAX_PROBES = 100  # for one text, so that time is linear in its length
_DEFAULT_EFFECT = -0.01  # the assumed effect of an edit, in logits: it is tried last, but it is tried
# One text's search. It yields drafts, is sent their scores, and returns the rewrite.
_Search = Generator[list[str], Floats, str]


@dataclass
class Greedy(Attack):
    """Makes the fewest edits that get each text under the threshold, by querying the oracle about it.

    It measures the edits that fit a text, singly or in groups if queries are few, ranks them, and bisects
    for the shortest prefix of the ranking that passes. If none does, it makes all those that help.

    Args:
        max_changed: The largest share of a text's words to change.
        effects: Each edit's expected change to the logit of P(AI), by name, as measured on other texts.
    """

    max_changed: Fraction = 1.0
    effects: dict[str, float] | None = None

    english_only = True

    def __post_init__(self) -> None:
        self._editor = Editor(load_lexicon())

    def attack_all(self, sources: Sequence[Source]) -> list[Attempt]:
        """Advance all searches together, with one detector call per step."""
        searches = list(map(self._search_edits, sources))
        rewrites: list[Attempt] = [source.text for source in sources]
        drafts = dict(enumerate(map(next, searches)))
        while drafts:
            all_scores = self.query([sources[row] for row in drafts], list(drafts.values()))
            for row, scores in zip(list(drafts), all_scores, strict=True):
                try:
                    drafts[row] = searches[row].send(scores)
                except StopIteration as stop:
                    rewrites[row] = stop.value
                    del drafts[row]
        return rewrites

    def _search_edits(self, source: Source) -> _Search:
        text, oracle = source.text, source.oracle
        baseline = yield [text][: oracle.left]
        if (baseline < _THRESHOLD).any() or not (len(baseline) or self.effects):
            return text
        edits = self._editor.find_edits(text)
        effects = {edit: (self.effects or {}).get(edit.name, _DEFAULT_EFFECT) for edit in edits}

        count = min(len(edits), _MAX_PROBES, oracle.left - 1 - min(len(edits), 31).bit_length())
        ordered_edits = sorted(edits)
        groups = [select_compatible_edits(ordered_edits[first::count]) for first in range(count)]
        scores = yield [apply_edits(text, group) for group in groups]
        changes = (_compute_logits(scores) - _compute_logits(baseline)).tolist() if groups else []
        has_probabilities = all(
            0 < score < 1 for score in baseline
        )  # an oracle that gives labels shows no small change
        for group, change in zip(groups, changes, strict=True):
            change = 0.0 if math.isnan(change) else change
            if change or has_probabilities:
                residual = (change - sum(effects[edit] for edit in group)) / len(group)
                effects.update({edit: effects[edit] + residual for edit in group})

        plan = self._select_edits(
            source, sorted((edit for edit in edits if effects[edit] < 0), key=effects.__getitem__)
        )
        rewrite = apply_edits(text, sorted(plan))
        score = yield [rewrite][: oracle.left]
        if not (score < _THRESHOLD).any():
            return text if len(score) and score > baseline else rewrite
        low, high = 0, len(plan)
        while high - low > 1 and oracle.left:
            middle = (low + high) // 2
            passes = (yield [apply_edits(text, sorted(plan[:middle]))]) < _THRESHOLD
            low, high = (low, middle) if passes else (middle, high)
        shortest = apply_edits(text, sorted(plan[:high]))
        return rewrite if high < len(plan) and source.failure(shortest) else shortest

    def _select_edits(self, source: Source, ranked: list[Edit]) -> list[Edit]:
        """Return the compatible edits of `ranked`, best first, within `max_changed` and the gate."""
        text, compatible = source.text, set(select_compatible_edits(ranked))
        plan, word_budget = [], self.max_changed * (text.count(" ") + 1)
        for edit in ranked:
            cost = 1 + max(text.count(" ", edit.start, edit.end), edit.new.count(" "))
            if edit in compatible and cost <= word_budget:
                plan.append(edit)
                word_budget -= cost
        while plan and source.failure(apply_edits(text, sorted(plan))):
            del plan[len(plan) * 9 // 10 :]
        return plan


def _compute_logits(scores: Floats) -> Floats:
    return np.asarray(logit(np.clip(scores, 1e-12, 1 - 1e-12)))
