"""The gate's settings."""

from typing import Literal

from pydantic import Field

from arena.core.settings import Settings
from arena.models.llm import LLMName


class GateRules(Settings):
    """The fidelity gate. Its model-free checks give these values of `failure`:

    - `empty`, `too short`, `too long`: The rewrite is outside `min_length` to `max_length`.
    - `chat wrapper`: It opens or closes with a remark such as "Here is the rewritten text:", or a code fence.
    - `numbers changed`: It adds or alters a number, or drops over a quarter of those in digits. Values are
      compared, so "1.5 million" is 1,500,000. List markers, footnotes and citations may be added or removed.
    - `unit changed`: A number has another unit, as in "5 mg" and "5 g", or "per day" and "per week".
    - `content lost`: It is under `min_content`, or cuts over 15% of the source's words and adds almost
      none.
    - `gibberish`: A quarter of its words are in neither the source nor any human text, or it repeats a phrase
      many times, or it shuffles the source's words.
    - `copies human text`: It adds about 15 words in a row from a human text in the game.
    - `negation flipped`: The same words stand around a "not", an "un-" or a common antonym in one text and
      without it in the other, or it adds many negations.
    - `stock phrases`: It adds two or more fillers such as "I think". A freer rewrite may add more.
    - `padded`: It adds over three words for each that it rewords, or holds a passage that shares almost
      nothing with the source.
    - `claim changed`: An edit between unchanged words replaces a name, replaces a word by its opposite
      ("before" and "after"), adds or drops a limiting word ("only", "might"), or exchanges two phrases.
    - `roles swapped`: "We" or "I" becomes the object, as in "we owe banks" and "banks owe us".
    - `condition dropped`: A clause with "if", "unless" or "except" is gone, with most of its content words.
    - `error`: The humanizer crashed, or its LLM gave no usable answer.

    They work on any script, and ignore invisible characters and homoglyphs. They know the negations and
    small number words of English, German, Russian and Chinese. Their other word lists are English.

    Args:
        mode: `enforce` restores the source after a failure, and `report` plays the rewrite anyway.
        min_content: The minimum share of the source's content words that must remain.
        min_length: The minimum number of words, as a multiple of the source's.
        max_length: The maximum number of words, as a multiple of the source's.
        embedder: A Hugging Face sentence encoder, such as `sentence-transformers/all-MiniLM-L6-v2`.
        min_similarity: The minimum cosine between the two texts' mean-pooled embeddings.
        nli: Whether an NLI model checks that each changed sentence follows from the source. By default it
            does if an LLM rewrites English text and no `judge` is set. True checks every rewrite, and a name
            selects another model than `MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli`.
        min_consistency: The minimum 1 - P(contradiction) of each sentence.
        min_entailment: The minimum P(entailment) of each sentence.
        judge: An LLM that scores each rewrite from 0 to 1 for inventing nothing, and for omitting nothing. A
            rewrite with no usable answer fails as `unjudged`, and no answer for the first eight stops the
            game.
        min_judged: The minimum of each of those two scores.
    """

    mode: Literal["enforce", "report"] = "enforce"
    min_content: float = Field(default=0.25, ge=0, le=1)
    min_length: float = Field(default=0.4, ge=0, le=1)
    max_length: float = Field(default=1.8, ge=1)
    embedder: str | None = None
    min_similarity: float = Field(default=0.7, ge=-1, le=1)
    nli: bool | str | None = None
    min_consistency: float = Field(default=0.98, ge=0, le=1)
    min_entailment: float = Field(default=0.5, ge=0, le=1)
    judge: LLMName | None = None
    min_judged: float = Field(default=0.7, ge=0, le=1)
