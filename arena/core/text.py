"""Splits text into words and sentences, for every part of Arena."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import sentencex

MIN_SENTENCE_WORDS = 4
CHARACTERS_PER_TOKEN = 4  # approximate, for forecasts
MAX_SAMPLE_CHARACTERS = 1200  # of each sample text that a run stores
STEM_LENGTH = 5
_WORD_LISTS = tomllib.loads(Path(__file__).with_name("function_words.toml").read_text(encoding="utf-8"))
FUNCTION_WORDS: frozenset[str] = frozenset(_WORD_LISTS["en"].split())
_FOREIGN_FUNCTION_WORDS = {code: frozenset(_WORD_LISTS[code].split()) for code in ("de", "ru")}
_FUNCTION_CHARACTERS = frozenset(_WORD_LISTS["characters"])
_HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_KANA = "\u3041-\u30fa\u30fc-\u30ff\uff66-\uff9f"
_THAI = "\u0e01-\u0eff\u1000-\u1049\u1780-\u17d3"  # with Lao, Burmese and Khmer
UNSPACED = _HAN + _KANA + _THAI  # the scripts that put no spaces between words, as a character class
_VOWEL_SIGNS = "\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0df3"  # Hebrew, Arabic, Indic: not in \w
_UNSPACED_SPAN = re.compile(f"[{UNSPACED}]+")
_CHARACTERS_PER_WORD = {
    re.compile(f"[{_HAN}]"): 1.6,
    re.compile(f"[{_KANA}]"): 2.0,
    re.compile(f"[{_THAI}]"): 4.5,
}


def _make_word_pattern(letter: str) -> str:
    return f"{letter}++(?:'{letter}++)?+"


# A word in any script, which in a script without spaces is one character. A token is a word or a mark.
WORD = re.compile(f"[{UNSPACED}]|" + _make_word_pattern(rf"(?:[^\W{UNSPACED}]|[{_VOWEL_SIGNS}])"))
TOKEN = re.compile(rf"{WORD.pattern}|\S")
# Faster equivalents of `WORD` for Latin and for lower-case ASCII text.
_LATIN_WORD = re.compile(_make_word_pattern(r"\w"))
_ASCII_WORD = re.compile(_make_word_pattern("[a-z0-9_]"))
# For editing English, a hyphenated compound is one word. The group makes `split` return the matches too.
COMPOUND_WORD = re.compile(r"(\w++(?:['-]\w++)*+)")
COMPOUND_TOKEN = re.compile(rf"({COMPOUND_WORD.pattern[1:-1]}|\S)")


def is_latin(text: str) -> bool:
    """Return whether nearly every character of `text` is ASCII, as in English with a few accents."""
    return text.isascii() or len(text.encode(errors="replace")) < 1.1 * len(text)


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case, without punctuation."""
    return (_ASCII_WORD if text.isascii() else _LATIN_WORD if is_latin(text) else WORD).findall(text.lower())


def count_words(text: str) -> int:
    """Return `len(text.split())`, or an estimate for a script without spaces."""
    if is_latin(text) or not _UNSPACED_SPAN.search(text):
        return len(text.split())
    unspaced_count = sum(len(script.findall(text)) / size for script, size in _CHARACTERS_PER_WORD.items())
    return max(1, round(unspaced_count) + len(_LATIN_WORD.findall(_UNSPACED_SPAN.sub(" ", text))))


def _compute_share(words: Sequence[str], vocabulary: frozenset[str]) -> float:
    return sum(map(vocabulary.__contains__, words)) / max(1, len(words))


def is_english(texts: Sequence[str]) -> bool:
    """Return whether most of `texts` are English, from the function words in a sample of them."""
    sample = texts[:: max(1, len(texts) // 100)]
    # English function words are about 40% of English prose, and under 15% of German or Dutch.
    shares = [_compute_share(split_words(text[:2000]), FUNCTION_WORDS) for text in sample]
    return 2 * sum(share >= 0.18 for share in shares) >= len(sample)


def _detect_language(words: Sequence[str]) -> str:
    """Return the code of the language whose function words prevail, or "en" for an unknown language."""
    min_share = 1.5 * _compute_share(words, FUNCTION_WORDS) + 0.05
    for code, vocabulary in _FOREIGN_FUNCTION_WORDS.items():
        if _compute_share(words, vocabulary) > min_share:
            return code
    return "en"


def iterate_ngrams(tokens: Sequence[str], size: int) -> Iterator[tuple[str, ...]]:
    """Yield every n-gram of `size` tokens, in order."""
    return zip(*(tokens[start:] for start in range(size)), strict=False)


def collect_ngrams(tokens: Sequence[str], size: int) -> set[tuple[str, ...]]:
    """Return the distinct n-grams of `size` tokens."""
    return set(iterate_ngrams(tokens, size))


def extract_content_stems(words: Sequence[str]) -> set[str]:
    """Return the stems of the content words: five letters, or two characters of a script without spaces."""
    stems = {word[:STEM_LENGTH] for word in words if word not in FUNCTION_WORDS and "'" not in word}
    if is_latin(joined := "".join(stems)) and stems.isdisjoint(("und", "der", "ist")):
        return stems
    characters = set("".join(_UNSPACED_SPAN.findall(joined)))
    excluded = FUNCTION_WORDS | characters | _FOREIGN_FUNCTION_WORDS.get(_detect_language(words), set())
    characters -= _FUNCTION_CHARACTERS
    bigrams = {first + second for first, second in pairwise(words) if {first, second} <= characters}
    return bigrams | {word[:STEM_LENGTH] for word in words if word not in excluded and "'" not in word}


def get_inflection_suffix(word: str) -> str:
    """Return the suffix that marks the grammatical form of `word`: "ing", "ed", "ly", "s" or ""."""
    return "".join(re.findall(r"(?:ing|ed|ly|(?<![su])s)$", word))


def split_sentences(text: str) -> list[str]:
    """Return every sentence of `text`, with its trailing whitespace."""
    may_be_foreign = not text.isascii() and any(map(text.__contains__, "äöüßияы"))
    return list(sentencex.segment(_detect_language(split_words(text)) if may_be_foreign else "en", text))


@lru_cache(maxsize=1 << 16)
def split_scorable_sentences(text: str) -> tuple[str, ...]:
    """Return the sentences of at least `MIN_SENTENCE_WORDS` words, or the whole `text` if it has none."""
    sentences = (
        sentence.strip()
        for sentence in split_sentences(text)
        if len(sentence.split()) >= MIN_SENTENCE_WORDS or count_words(sentence) >= MIN_SENTENCE_WORDS
    )
    return tuple(sentences) or (text,)
