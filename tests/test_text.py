import pytest

from arena.core.text import (
    count_words,
    extract_content_stems,
    is_english,
    split_scorable_sentences,
    split_sentences,
    split_words,
)

CHINESE = "我们提出了一种新的检测方法。它在三个数据集上的准确率达到95%！为什么会这样呢？"  # noqa: RUF001
GERMAN = (
    "Das ist z.B. am 3. Oktober passiert. Dr. Müller kam bzw. ging mit der Katze und dem Hund nach Hause."
)
RUSSIAN = "В 1990 г. он жил на ул. Ленина и не работал. А. С. Пушкин родился в Москве."  # noqa: RUF001
ENGLISH = "The van der Waals force is weak, and it doesn't die out. Men at war wore a hat in the café."


@pytest.mark.parametrize(("text", "count"), [(CHINESE, 3), (GERMAN, 2), (RUSSIAN, 2), (ENGLISH, 2)])
def test_sentences_are_found_in_each_language(text, count):
    assert len(split_scorable_sentences(text)) == count
    assert "".join(split_sentences(text)) == text


def test_words_in_scripts_without_spaces_or_with_vowel_signs():
    assert split_words("用GPT写了3篇。") == ["用", "gpt", "写", "了", "3", "篇"]
    assert split_words("यह किताब है।") == ["यह", "किताब", "है"]
    assert 18 <= count_words(CHINESE) <= 26  # a segmenter finds about 22
    assert count_words("今日は学校に行きました。") in (6, 7)
    assert count_words(RUSSIAN) == len(RUSSIAN.split())


def test_stems_exclude_the_function_words_of_the_texts_own_language():
    assert {"检测", "方法"} <= extract_content_stems(split_words(CHINESE))
    assert not any("的" in stem or len(stem) == 1 for stem in extract_content_stems(split_words(CHINESE)))
    assert extract_content_stems(split_words(GERMAN)) & {"der", "und", "katze"} == {"katze"}
    assert extract_content_stems(split_words(RUSSIAN)) & {"на", "он", "москв"} == {"москв"}
    assert {"die", "war", "hat", "der"} <= extract_content_stems(split_words(ENGLISH))


def test_english_is_distinguished_from_other_languages():
    assert is_english([ENGLISH, ENGLISH, GERMAN])
    assert not any(is_english([text]) for text in (CHINESE, GERMAN, RUSSIAN))
