"""Checks by natural language inference (NLI) that each sentence of a rewrite follows from its source."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple, TypedDict

from arena.core.cache import get_shared_cache
from arena.core.errors import ArenaError, Halt, needs_neural_extra
from arena.core.normalize import NormalizedText, normalize_text
from arena.core.progress import track
from arena.core.text import split_sentences
from arena.models.identity import get_model_identity

DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_CHUNK_SIZE = 64  # rewrites whose scores are cached together
_MIN_CLAIM_STEMS = 4  # a sentence with fewer content words is joined to its neighbor
_MIN_SHARED_STEMS = 2  # that a further source sentence must contribute to a premise
_MAX_PREMISE_WORDS = 300  # of a whole source, so that it fits the model's input
_UNDECIDED = 0.5  # a claim with both probabilities under this gets a second premise
_ALTERNATIVES = (
    "Or start a new game with `--set gate.judge=LLM`, or with `--set gate.nli=false` to skip the check. "
    "Any replies of the rewriter are cached."
)


class MeaningScores(TypedDict):
    """The lowest P(entailment) and 1 - P(contradiction) of a rewrite, and its least entailed sentence."""

    entailment: float
    consistency: float
    sentence: str


class Claim(NamedTuple):
    premise: str
    hypothesis: str


def get_cached_scores(model: str, source: str, rewrite: str) -> MeaningScores | None:
    scores: MeaningScores | None = get_shared_cache().get(_make_cache_key(model, source, rewrite))
    return scores


def cache_scores(model: str, source: str, rewrite: str, scores: MeaningScores) -> None:
    get_shared_cache().put(_make_cache_key(model, source, rewrite), scores)


def _make_cache_key(model: str, source: str, rewrite: str) -> list[str]:
    return ["meaning", get_model_identity(model), source, rewrite]


def score_meaning(model: str, pairs: Sequence[tuple[str, str]]) -> list[MeaningScores]:
    """Return the scores of each (source, rewrite) pair. torch is imported only if one is not cached."""
    scores = {pair: cached for pair in pairs if (cached := get_cached_scores(model, *pair))}
    missing_pairs = [pair for pair in dict.fromkeys(pairs) if pair not in scores]
    for chunk in track(list(batched(missing_pairs, _CHUNK_SIZE, strict=False)), "checking meaning"):
        for pair, computed in zip(chunk, _compute_scores(model, chunk), strict=True):
            cache_scores(model, *pair, computed)
            scores[pair] = computed
    return [scores[pair] for pair in pairs]


def _compute_scores(model: str, pairs: Sequence[tuple[str, str]]) -> list[MeaningScores]:
    claims_by_pair = [align_claims(*pair) for pair in pairs]
    probabilities = predict_claims(model, [claim for claims in claims_by_pair for claim in claims])
    # The aligned premise may lack the supporting sentence, so an undecided claim gets the whole source.
    retries = {
        claim: Claim(normalize_text(source).plain, claim.hypothesis)
        for (source, _), claims in zip(pairs, claims_by_pair, strict=True)
        for claim in claims
        if max(probabilities[claim]) < _UNDECIDED and normalize_text(source).size <= _MAX_PREMISE_WORDS
    }
    probabilities |= predict_claims(
        model, [retry for retry in retries.values() if retry not in probabilities]
    )
    results = []
    for claims in claims_by_pair:
        rows = [(*probabilities[retries.get(claim, claim)], claim.hypothesis) for claim in claims]
        entailment, _, sentence = min(rows, default=(1.0, 0.0, ""))
        contradiction = max((row[1] for row in rows), default=0.0)
        results.append(
            MeaningScores(
                entailment=round(entailment, 4), consistency=round(1 - contradiction, 4), sentence=sentence
            )
        )
    return results


def predict_claims(model: str, claims: Sequence[Claim]) -> dict[Claim, tuple[float, float]]:
    """Return P(entailment) and P(contradiction) for each of `claims`. Raise `Halt` if `model` cannot run."""
    try:
        with needs_neural_extra("The gate's check of meaning (gate.nli)"):
            from arena.models.nli import predict_nli
        if not (claims := list(dict.fromkeys(claims))):
            return {}
        columns = predict_nli(model, claims, quantize=True)
    except ArenaError as error:
        raise Halt(f"{error} {_ALTERNATIVES}") from error
    rows = zip(columns["entailment"].tolist(), columns["contradiction"].tolist(), strict=True)
    return dict(zip(claims, rows, strict=True))


def align_claims(source: str, rewrite: str) -> list[Claim]:
    """Pair each changed sentence of `rewrite` with the sentences of `source` that it draws on."""
    source_sentences = _split_normalized(source)
    unchanged = {sentence.plain for sentence in source_sentences}
    hypotheses = _join_fragments(_split_normalized(rewrite), unchanged)
    return [
        Claim(
            _select_premise(source_sentences, hypothesis, (index + 0.5) / len(hypotheses)), hypothesis.plain
        )
        for index, hypothesis in enumerate(hypotheses)
        if hypothesis.plain not in unchanged
    ]


def _split_normalized(text: str) -> list[NormalizedText]:
    sentences = split_sentences(normalize_text(text).plain)
    return [normalize_text(sentence.strip()) for sentence in sentences if sentence.strip()]


def _join_fragments(sentences: list[NormalizedText], unchanged: set[str]) -> list[NormalizedText]:
    """Join a question to its answer, and a very short sentence to its neighbor: alone, they claim nothing."""
    joined: list[NormalizedText] = []
    is_open = False
    for sentence in sentences:
        is_question = sentence.plain.endswith("?")
        is_changed = sentence.plain not in unchanged
        is_short = is_changed and len(sentence.stems) < _MIN_CLAIM_STEMS
        if is_open or (joined and is_short and not is_question):
            joined[-1] = normalize_text(f"{joined[-1].plain} {sentence.plain}")
        else:
            joined.append(sentence)
        is_open = is_changed and (is_question or len(joined[-1].stems) < _MIN_CLAIM_STEMS)
    return joined


def _select_premise(sentences: list[NormalizedText], hypothesis: NormalizedText, position: float) -> str:
    """Cover the stems of `hypothesis` greedily. Ties go to the sentence nearest to `position` (0 to 1)."""
    by_distance = sorted(range(len(sentences)), key=lambda i: abs((i + 0.5) / len(sentences) - position))
    uncovered, selected = set(hypothesis.stems), set[int]()
    while by_distance:
        best = max(by_distance, key=lambda index: len(sentences[index].stems & uncovered))
        if selected and len(sentences[best].stems & uncovered) < _MIN_SHARED_STEMS:
            break
        selected.add(best)
        uncovered -= sentences[best].stems
    return " ".join(sentences[index].plain for index in sorted(selected))
