"""For plug-ins: words, sentences, cleaning and reading corpora."""

from arena.core.text import (
    CHARACTERS_PER_TOKEN as CHARACTERS_PER_TOKEN,
    COMPOUND_TOKEN as COMPOUND_TOKEN,
    COMPOUND_WORD as COMPOUND_WORD,
    FUNCTION_WORDS as FUNCTION_WORDS,
    TOKEN as TOKEN,
    UNSPACED as UNSPACED,
    WORD as WORD,
    count_words as count_words,
    extract_content_stems as extract_content_stems,
    get_inflection_suffix as get_inflection_suffix,
    is_english as is_english,
    iterate_ngrams as iterate_ngrams,
    split_scorable_sentences as split_scorable_sentences,
    split_sentences as split_sentences,
    split_words as split_words,
)
from arena.data.clean import clean as clean
from arena.data.table import ReadOptions as ReadOptions, read_table as read_table
