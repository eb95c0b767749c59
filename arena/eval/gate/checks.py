"""The gate's model-free checks. Each returns the reason for a failure, or None."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from arena.core.normalize import NormalizedText, compute_retained_content, count_removed_words, normalize_text
from arena.core.rewrite import Rewrite
from arena.core.text import STEM_LENGTH, collect_ngrams, iterate_ngrams

from .additions import describe_chat_wrapper, find_padding, find_stock_phrases
from .edits import find_claim_change, find_dropped_condition
from .negation import find_flipped_negation
from .numbers import find_changed_number, find_changed_unit
from .roles import find_swapped_roles
from .rules import GateRules

_PASSAGE_WORDS = 8
_MAX_COPIED_PASSAGES = 8  # overlapping ones count, so 15 consecutive words are a copy
_MAX_UNKNOWN_SHARE = 0.25
_MAX_ADDED_REPEAT_SHARE = 0.15
_MIN_RETAINED_BIGRAM_SHARE = 0.25
_MAX_CUT_SHARE, _CUT_WORDS_PER_NEW_WORD = 0.15, 6
_MAX_CHARACTER_RATIO = 3  # allows an invisible character after every visible one


class Checks:
    """Compares the words of a rewrite with those of its source.

    Args:
        rules: The limits on length and content.
        human_texts: The game's human texts. They may not be copied, and they supply the known vocabulary.
    """

    def __init__(self, rules: GateRules, human_texts: Iterable[str]) -> None:
        self.rules = rules
        self._human_passages: set[int] = set()
        vocabulary: set[str] = set()
        for text in map(normalize_text, human_texts):
            self._human_passages.update(_hash_passages(text))
            vocabulary.update(text.words)
        self._known_stems = {word[:STEM_LENGTH] for word in vocabulary}
        self.check = lru_cache(maxsize=1 << 15)(self._check)  # an attack and the referee check the same texts

    def _check(self, source: str, rewrite: str) -> Rewrite:
        """Return a ruling that names the first check that `rewrite` fails."""
        if rewrite == source:
            return Rewrite(rewrite)
        if len(rewrite) > _MAX_CHARACTER_RATIO * self.rules.max_length * len(source):
            reason = f"It has {len(rewrite)} characters, and the source has {len(source)}."
            return Rewrite(rewrite, "too long", reason=reason)
        before, after = normalize_text(source), normalize_text(rewrite)
        if not after.words:
            return Rewrite(rewrite, "empty", reason="It has no words.")
        min_size, max_size = self.rules.min_length * before.size, self.rules.max_length * before.size
        if not min_size <= after.size <= max_size:
            reason = f"It has {after.size} words, and needs {min_size:.0f} to {max_size:.0f}."
            return Rewrite(rewrite, "too short" if after.size < min_size else "too long", reason=reason)
        checks = {
            "chat wrapper": describe_chat_wrapper,
            "numbers changed": find_changed_number,
            "unit changed": find_changed_unit,
            "content lost": self._find_lost_content,
            "gibberish": self._find_gibberish,
            "copies human text": self._find_copied_passage,
            "negation flipped": find_flipped_negation,
            "stock phrases": find_stock_phrases,
            "padded": find_padding,
            "claim changed": find_claim_change,
            "roles swapped": find_swapped_roles,
            "condition dropped": find_dropped_condition,
        }
        for failure, find_reason in checks.items():
            if found_reason := find_reason(before, after):
                return Rewrite(rewrite, failure, reason=found_reason)
        return Rewrite(rewrite)

    def _find_lost_content(self, source: NormalizedText, rewrite: NormalizedText) -> str | None:
        minimum = self.rules.min_content
        removed_count = count_removed_words(source, rewrite)
        added_count = rewrite.size - source.size + removed_count
        max_cut = max(3, _MAX_CUT_SHARE * source.size) + _CUT_WORDS_PER_NEW_WORD * added_count
        if minimum and removed_count > max_cut:
            return (
                f"It cuts {removed_count} of the source's {source.size} words, and adds only {added_count}."
            )
        if (retained := compute_retained_content(source, rewrite)) < minimum:
            return f"It keeps {retained:.0%} of the source's content words, and needs {minimum:.0%}."
        return None

    def _find_gibberish(self, source: NormalizedText, rewrite: NormalizedText) -> str | None:
        new_words = rewrite.counts.keys() - source.counts.keys()
        unknown_words = sorted(word for word in new_words if word[:STEM_LENGTH] not in self._known_stems)
        if sum(rewrite.counts[word] for word in unknown_words) > max(3, _MAX_UNKNOWN_SHARE * rewrite.size):
            return f"Many words are in neither the source nor any human text: {', '.join(unknown_words[:5])}."
        old_bigrams, new_bigrams = collect_ngrams(source.words, 2), collect_ngrams(rewrite.words, 2)
        added_repeats = (rewrite.size - len(new_bigrams)) - (source.size - len(old_bigrams))
        if added_repeats > source.tokens_per_word * max(3, _MAX_ADDED_REPEAT_SHARE * rewrite.size):
            [(bigram, count)] = Counter(iterate_ngrams(rewrite.words, 2)).most_common(1)
            return f'It repeats itself: "{" ".join(bigram)}" occurs {count} times.'
        # Rewording breaks the bigrams that it touches. Shuffling breaks those whose words both remain.
        retained_count = len(old_bigrams & new_bigrams)
        if retained_count >= _MIN_RETAINED_BIGRAM_SHARE * len(old_bigrams):
            return None
        intact_count = sum(
            first in rewrite.counts and second in rewrite.counts for first, second in old_bigrams
        )
        if intact_count >= 12 and retained_count < _MIN_RETAINED_BIGRAM_SHARE * intact_count:
            return "It has the source's words in a shuffled order."
        return None

    def _find_copied_passage(self, source: NormalizedText, rewrite: NormalizedText) -> str | None:
        copied = self._human_passages.intersection(_hash_passages(rewrite))
        copied = copied and copied.difference(_hash_passages(source))
        if len(copied) < min(_MAX_COPIED_PASSAGES * source.tokens_per_word**2, rewrite.size / 3):
            return None
        passage = next(
            ngram for ngram in iterate_ngrams(rewrite.words, _PASSAGE_WORDS) if hash(ngram) in copied
        )
        return f'The passage from "{" ".join(passage)}" on is copied from a human text.'


def _hash_passages(text: NormalizedText) -> Iterable[int]:
    return map(hash, iterate_ngrams(text.words, _PASSAGE_WORDS))
