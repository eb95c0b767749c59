"""A researcher that evolves prompt pipelines, and ranks each generation by successive halving."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from random import Random
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from arena import BudgetExhausted, Candidate, Lab, Move, Oracle, Researcher, Workload
from arena.spending import Forecast
from arena.toolkit import ResearcherSpec, build, derive_seed, emit_notice, write_json
from arena.toolkit.llm import PLACEHOLDER, LLMName, parse_llm_name

from .pairs import Pair, extract_sentence_pairs
from .prompt_genes import MAX_EXAMPLES, Pipeline, create_offspring, draw_pipeline

_EXAMPLE_POOL_SIZE = 60
_MAX_EXAMPLE_LENGTH = 180  # characters, of each sentence
_MAX_STEPS = 3  # of a seeded pipeline


@dataclass
class Evolve(Researcher):
    """Evolves prompt pipelines for a rewriter LLM. Each trial is the winner of one generation.

    A pipeline has a task, a hint on style, a rule on fidelity, up to six examples from the practice pairs, an
    optional second prompt, a temperature, and whether it works by sentence. Examples never come from a text
    that scores, validates or confirms a pipeline.

    All of a generation's pipelines rewrite the same few texts, and the better half goes on to twice as many
    in all, until one is left. A rewrite that fails the gate scores 0. The best pipeline that has not had a
    trial is proposed. The best quarter survives, and the rest is replaced by offspring of the better half, by
    uniform crossover and one mutation. The workspace keeps each ranking in `generations/`.

    By default a generation costs 64 rewrites and at most 64 queries. The forecast for a paid rewriter assumes
    the longest pipeline.

    Args:
        rewriter: The LLM that the prompts are for.
        population: Pipelines in a generation. It shrinks if the queries left do not cover it.
        texts: Practice texts that every pipeline rewrites. The better half goes on to twice as many.
        seeder: A researcher, such as `llm`, whose first prompts join the first generation.
    """

    rewriter: LLMName = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
    population: Annotated[int, Field(ge=2, le=256)] = 8
    texts: PositiveInt = 4
    seeder: ResearcherSpec | None = None

    needs = (*Researcher.needs, "an LLM")
    english_only = True
    reads_feedback = False

    def __post_init__(self) -> None:
        self.needs = (*parse_llm_name(self.rewriter).needs, "an LLM")
        self._ranked: list[Pipeline] = []  # the last generation, best first
        self._proposed: set[Pipeline] = set()
        self._pairs: list[Pair] = []
        self._scoring_texts: list[str] = []
        self._summary = ""

    def propose(self, lab: Lab) -> Sequence[Candidate]:
        sizes = range(self.population, 1, -1)
        size = next((size for size in sizes if self._count_rewrites(size) <= lab.oracle.left), None)
        if size is None:
            raise BudgetExhausted("The queries left do not cover a generation.")
        if not self._ranked:
            self._partition_texts(lab)
        random = Random(derive_seed(self.seed, len(lab.trials)))
        self._ranked = self._rank_generation(self._create_generation(lab, size, random), lab, random)
        # If the best pipeline has had its trial, the next best gets this one.
        new = [pipeline for pipeline in self._ranked if pipeline not in self._proposed][:1]
        self._proposed.update(new)
        return [Candidate(pipeline.create_humanizer(self.rewriter), str(pipeline)) for pipeline in new]

    def reflect(self, lab: Lab) -> str:
        return self._summary

    def forecast(self, workload: Workload) -> list[Forecast]:
        side = "x" * _MAX_EXAMPLE_LENGTH
        later_prompts = (side + PLACEHOLDER,) * (_MAX_STEPS - 1 if self.seeder else 1)
        longest = Pipeline(
            side, examples=((side, side),) * MAX_EXAMPLES, later_prompts=later_prompts, by_sentence=True
        )
        texts = workload.texts + workload.trials * self._count_rewrites(self.population)
        rewriting = Move.of(longest.create_humanizer(self.rewriter)).forecast(texts, workload.tokens)
        one_trial = replace(workload, trials=1, texts=0)
        return rewriting + (build("researcher", self.seeder).forecast(one_trial) if self.seeder else [])

    def _partition_texts(self, lab: Lab) -> None:
        """Split the lab's texts, so that none that scores or validates a pipeline is one of its examples."""
        baseline = lab.trials[0].validation if lab.trials else None
        validation_count = len(baseline.rewrites) if baseline else 0
        middle = (validation_count + len(lab.texts) + 1) // 2
        self._scoring_texts = list(lab.texts[validation_count:middle] or lab.texts)
        self._pairs = [
            pair
            for pair in extract_sentence_pairs(lab.texts[middle:], lab.originals[middle:])
            if max(map(len, pair)) <= _MAX_EXAMPLE_LENGTH and PLACEHOLDER not in "".join(pair)
        ][:_EXAMPLE_POOL_SIZE]

    def _create_generation(self, lab: Lab, size: int, random: Random) -> list[Pipeline]:
        """Return the best quarter of the last generation, and offspring of its better half."""
        parents = self._ranked[: max(2, len(self._ranked) // 2)]
        members = dict.fromkeys(parents[: max(1, size // 4)] or self._get_seed_pipelines(lab)[:size])
        while len(members) < size:
            # Duplicate offspring are replaced by random pipelines.
            child = (
                create_offspring(random.choice(parents), random.choice(parents), self._pairs, random)
                if parents
                else None
            )
            members[child if child and child not in members else draw_pipeline(self._pairs, random)] = None
        return list(members)

    def _get_seed_pipelines(self, lab: Lab) -> list[Pipeline]:
        if not self.seeder:
            return []
        with closing(build("researcher", self.seeder, derive_seed(self.seed, "seeder"))) as seeder:
            # It may not spend the queries that this generation needs.
            specs = [candidate.humanizer for candidate in seeder.propose(replace(lab, oracle=Oracle()))]
        humanizers = [build("humanizer", spec) for spec in specs if spec and spec.name == "prompt"]
        prompts = [list(map(str, humanizer.prompts)) for humanizer in humanizers]
        seeds = [Pipeline(steps[0], later_prompts=tuple(steps[1:_MAX_STEPS])) for steps in prompts]
        if not seeds:
            emit_notice(
                "researcher", "the seeder proposed no prompt, so evolve began from random pipelines alone."
            )
        return seeds

    def _list_rungs(self, size: int) -> list[tuple[int, int]]:
        """Return, for each rung, the number of pipelines left and of new texts that each rewrites."""
        return [(size >> rung, self.texts << max(0, rung - 1)) for rung in range(size.bit_length() - 1)]

    def _count_rewrites(self, size: int) -> int:
        return sum(survivor_count * texts for survivor_count, texts in self._list_rungs(size))

    def _rank_generation(self, ranked: list[Pipeline], lab: Lab, random: Random) -> list[Pipeline]:
        """Rank the pipelines on the same texts. Each generation draws new ones, so noise is not inherited."""
        unused_texts = random.sample(self._scoring_texts, len(self._scoring_texts))
        results: dict[Pipeline, list[tuple[float, bool]]] = {pipeline: [] for pipeline in ranked}
        means: dict[Pipeline, list[float]] = {}
        for survivor_count, count in self._list_rungs(len(ranked)):
            texts, unused_texts = unused_texts[:count], unused_texts[count:]
            for pipeline in ranked[:survivor_count]:
                results[pipeline] += self._score_pipeline(pipeline, texts, lab)
                means[pipeline] = np.mean(results[pipeline], axis=0).tolist()
            ranked[:survivor_count] = sorted(ranked[:survivor_count], key=means.__getitem__, reverse=True)
        table: list[dict[str, Any]] = [
            {"pipeline": str(p), "texts": len(results[p]), "p_human": means[p][0], "pass_rate": means[p][1]}
            for p in ranked
        ]
        write_json(lab.workspace / "generations" / f"{len(lab.trials):03}.json", table)
        self._summary = (
            "The generation's best: {pipeline}, with P(human) {p_human:.2f} on {texts} texts, "
            "and {pass_rate:.0%} passing the gate."
        ).format(**table[0])
        return ranked

    def _score_pipeline(self, pipeline: Pipeline, texts: list[str], lab: Lab) -> list[tuple[float, bool]]:
        """Return each rewrite's P(human), which is 0 after a rejection, and whether it passed the gate."""
        rewrites = lab.apply(pipeline.create_humanizer(self.rewriter), texts) if texts else []
        passed = [rewrite.text for rewrite in rewrites if rewrite.text and not rewrite.failure]
        p_human = np.nan_to_num(1 - lab.oracle(passed)).tolist()
        return [(p, True) for p in p_human] + [(0.0, False)] * (len(texts) - len(passed))
