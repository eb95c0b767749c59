"""The fidelity gate: checks that a rewrite still says what its source says."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial

from arena.core.errors import needs_neural_extra, redact_secrets
from arena.core.meter import Forecast
from arena.core.normalize import compute_changed_share
from arena.core.progress import emit_notice
from arena.core.rewrite import MISSING, Rewrite
from arena.core.text import is_english

from . import meaning
from .checks import Checks
from .judge import Judge
from .rules import GateRules
from .traits import find_trait_violation

__all__ = ["Gate", "GateRules"]

_Pairs = Sequence[tuple[str, str]]
_Stage = Callable[[_Pairs], list[Rewrite]]  # a ruling on each (source, rewrite) pair
_FAILURES_BY_SCORE = {
    "similarity": "meaning drifted",
    "consistency": "contradicts the source",
    "entailment": "not supported by the source",
    "no_invention": "invents content",
    "no_omission": "omits content",
}
_MAX_ERROR_CHARACTERS = 1500
_build_checks = lru_cache(maxsize=1)(Checks)  # the games of a sweep mostly have the same human texts


class Gate:
    """Runs the model-free checks, and then the model stages, cheapest first.

    Args:
        rules: The scenario's `gate` settings.
        human_texts: The game's human texts, which a rewrite may not copy.
    """

    def __init__(self, rules: GateRules, human_texts: Iterable[str]) -> None:
        self.rules, self._human_texts = rules, human_texts
        self._judge = Judge(rules.judge) if rules.judge else None
        if rules.embedder:
            with needs_neural_extra("gate.embedder"):
                from arena.models.embedding import compute_similarity
            self._compute_similarity = partial(compute_similarity, rules.embedder)

    @cached_property
    def _checks(self) -> Checks:
        """Built on first use, because many games rewrite nothing."""
        return _build_checks(self.rules, tuple(self._human_texts))

    def find_failure(self, source: str, rewrite: str) -> str | None:
        """Return the name of the first model-free check that `rewrite` fails, or None."""
        return self._checks.check(source, rewrite).failure

    def rule_on(
        self, sources: Sequence[str], attempts: Sequence[object], uses_llm: bool = False
    ) -> list[Rewrite]:
        """Return a ruling on each attempt to rewrite a source.

        Args:
            sources: The original texts.
            attempts: For each source, its rewrite, the exception that prevented one, or None after an outage.
            uses_llm: Whether an LLM wrote the attempts, as `Move.uses_llm` says. If so, meaning is checked.
        """
        is_enforced = self.rules.mode == "enforce"
        rulings = [_check_attempt(self._checks.check, *pair) for pair in zip(sources, attempts, strict=True)]
        for stage in self._list_stages(uses_llm):
            # `enforce` spends nothing on a rewrite that has already failed; `report` measures them all.
            pairs = {
                index: (sources[index], ruling.text)
                for index, ruling in enumerate(rulings)
                if ruling.text and not (is_enforced and (ruling.failure or ruling.text == sources[index]))
            }
            for index, result in zip(pairs, stage(list(pairs.values())) if pairs else [], strict=True):
                earlier = rulings[index]
                fidelity = {**earlier.fidelity, **result.fidelity}
                rulings[index] = replace(earlier if earlier.failure else result, fidelity=fidelity)
        return [_finalize_ruling(*pair, is_enforced) for pair in zip(sources, rulings, strict=True)]

    def check_traits(self, sources: Sequence[str], attempts: Sequence[object]) -> list[Rewrite]:
        """Return a ruling on each attempt to give a human text a harmless trait.

        A text that fails is restored in either `mode`, because it would otherwise be mislabelled as human.
        """
        return [
            _finalize_ruling(source, _check_attempt(_check_trait, source, attempt), is_enforced=True)
            for source, attempt in zip(sources, attempts, strict=True)
        ]

    def describe_rules(self, uses_llm: bool = False) -> str:
        """Return the rules as a Markdown list, for a researcher's brief.

        Raises `Halt` if they include the NLI stage and torch is missing, before the search spends anything.
        """
        rules = self.rules
        lines = [
            f"A rewrite needs {rules.min_length:g} to {rules.max_length:g} times its source's word count, "
            f"and at least {rules.min_content:.0%} of the source's content words.",
            "It must keep numbers, units, names, negations, comparisons, conditions and qualifiers.",
            "It must be prose, with no chat preamble or closing remark, no padding, few fillers such as "
            "'I think', and no run of 15 words from a human text, even one that an LLM memorised.",
        ]
        if rules.embedder:
            lines.append(f"Its embedding needs a cosine of {rules.min_similarity:g} with the source's.")
        if (model := self._select_nli_model(uses_llm)) and (rules.nli or is_english(list(self._human_texts))):
            meaning.predict_claims(model, [])  # imports torch, and loads no model
            lines.append(
                "An NLI model must find that each sentence follows from the source, so add no claim."
            )
        if rules.judge:
            lines.append("An LLM judge must find that it invents, changes and omits nothing.")
        outcome = "is replaced by its source" if rules.mode == "enforce" else "is reported, and still played"
        return "\n".join(f"- {line}" for line in [*lines, f"A rewrite that fails {outcome}."])

    def forecast(self, rewrites: int, tokens: float) -> list[Forecast]:
        """Return the cost of judging `rewrites` texts of `tokens` tokens each."""
        return [self._judge.forecast(rewrites, tokens)] if self._judge else []

    def _select_nli_model(self, uses_llm: bool) -> str | None:
        setting = (uses_llm and not self._judge) if self.rules.nli is None else self.rules.nli
        return meaning.DEFAULT_MODEL if setting is True else setting or None

    def _list_stages(self, uses_llm: bool) -> list[_Stage]:
        stages: list[_Stage] = []
        if self.rules.embedder:
            stages.append(partial(_run_scorer, self._compute_similarity, self.rules.min_similarity))
        if model := self._select_nli_model(uses_llm):
            stages.append(partial(self._check_meaning, model))
        if self._judge:
            stages.append(partial(_run_scorer, self._judge.score_pairs, self.rules.min_judged))
        return stages

    def _check_meaning(self, model: str, pairs: _Pairs) -> list[Rewrite]:
        supported = [pair for pair in pairs if self.rules.nli or is_english([pair[0]])]
        if len(supported) < len(pairs):
            advice = "Set gate.judge, or set gate.nli to a multilingual model."
            emit_notice("gate", f"meaning is not checked in texts that are not English. {advice}")
        minimums = {"consistency": self.rules.min_consistency, "entailment": self.rules.min_entailment}
        rulings = {}
        for pair, scores in zip(supported, meaning.score_meaning(model, supported), strict=True):
            fidelity = {"consistency": scores["consistency"], "entailment": scores["entailment"]}
            ruling = _apply_minimums(pair[1], fidelity, minimums)
            if ruling.failure:
                ruling = replace(ruling, reason=f'"{scores["sentence"]}" does not follow from the source.')
            rulings[pair] = ruling
        return [rulings.get(pair) or Rewrite(pair[1]) for pair in pairs]


def _run_scorer(
    score_pairs: Callable[[_Pairs], Sequence[dict[str, float] | None]], minimum: float, pairs: _Pairs
) -> list[Rewrite]:
    return [
        _apply_minimums(text, scores, dict.fromkeys(scores, minimum)) if scores else Rewrite(text, MISSING)
        for (_, text), scores in zip(pairs, score_pairs(pairs), strict=True)
    ]


def _apply_minimums(text: str, scores: dict[str, float], minimums: dict[str, float]) -> Rewrite:
    for name, minimum in minimums.items():
        if scores[name] < minimum:
            reason = f"Its {name} score is {scores[name]:.2f}, and the minimum is {minimum:g}."
            return Rewrite(text, _FAILURES_BY_SCORE[name], scores, reason=reason)
    if any(map(math.isnan, scores.values())):
        return Rewrite(text, "unjudged", scores, reason="The judge gave no score from 0 to 1.")
    return Rewrite(text, fidelity=scores)


def _check_trait(source: str, text: str) -> Rewrite:
    reason = find_trait_violation(source, text)
    return Rewrite(text, reason and "not a harmless trait", reason=reason)


def _check_attempt(check: Callable[[str, str], Rewrite], source: str, attempt: object) -> Rewrite:
    if attempt is None:
        return Rewrite(None, MISSING)
    if isinstance(attempt, str):
        ruling = check(source, attempt)
        return ruling if attempt.strip() else replace(ruling, text=None)
    cause = attempt if isinstance(attempt, Exception) else TypeError("a rewrite must be text")
    message = redact_secrets(f"error: {type(cause).__name__}: {cause}")[:_MAX_ERROR_CHARACTERS].strip()
    return Rewrite(None, message)


def _finalize_ruling(source: str, ruling: Rewrite, is_enforced: bool) -> Rewrite:
    """Keep a rejected text in `attempt` and, if `is_enforced`, restore `source` as the text to play."""
    attempt = ruling.text if ruling.failure else None
    if ruling.failure and is_enforced:
        text = None if ruling.failure == MISSING else source
        return Rewrite(text, ruling.failure, attempt=attempt, reason=ruling.reason)
    return replace(ruling, attempt=attempt, changed=compute_changed_share(source, ruling.text or source))
