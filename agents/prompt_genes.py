"""The genes of `evolve`'s prompt pipelines, with their mutation and crossover."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from random import Random

from arena import Spec
from arena.toolkit.llm import PLACEHOLDER

from .pairs import Pair

MAX_EXAMPLES = 6
_GENE_VALUES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_GENE_VALUES["later_prompts"] = list(map(tuple, _GENE_VALUES["later_prompts"]))


@dataclass(frozen=True)
class Pipeline:
    """One member of the population. Each field is a gene."""

    task: str  # a seeded one is a whole prompt, with its placeholder
    style: str = ""
    rule: str = ""
    examples: tuple[Pair, ...] = ()
    later_prompts: tuple[str, ...] = ()
    by_sentence: bool = False
    temperature: float = 0.7

    def create_humanizer(self, llm: str) -> Spec:
        before, _, after = self.task.partition(PLACEHOLDER)
        instruction = " ".join(filter(None, [before.strip(), self.style, self.rule]))
        examples = [f"Original: {ai}\nRewrite: {human}" for ai, human in self.examples]
        query = f"Original: {PLACEHOLDER}\nRewrite:" if examples else PLACEHOLDER
        first_prompt = "\n\n".join([instruction, *examples, query]) + after
        settings = {"by_sentence": self.by_sentence, "temperature": self.temperature}
        return Spec("prompt", llm=llm, prompts=[first_prompt, *self.later_prompts], **settings)

    def __str__(self) -> str:
        task = " ".join(f"{self.task.replace(PLACEHOLDER, '')} {self.style}".split())[:120]
        unit = "sentence" if self.by_sentence else "text"
        step_count = 1 + len(self.later_prompts)
        details = f"examples: {len(self.examples)}, steps: {step_count}, by {unit}, T={self.temperature:g}"
        return f"{task} ({details})"


def draw_pipeline(pairs: Sequence[Pair], random: Random) -> Pipeline:
    """Return a pipeline of random genes, with examples from `pairs`."""
    examples = random.sample(pairs, min(len(pairs), random.choice([0, MAX_EXAMPLES // 2, MAX_EXAMPLES])))
    genes = {gene: random.choice(values) for gene, values in _GENE_VALUES.items()}
    return Pipeline(examples=tuple(examples), **genes)


def create_offspring(first: Pipeline, second: Pipeline, pairs: Sequence[Pair], random: Random) -> Pipeline:
    """Return a uniform crossover of the parents, with one gene drawn again."""
    genes = [field.name for field in fields(Pipeline)]
    child = replace(first, **{gene: getattr(second, gene) for gene in genes if random.random() < 0.5})
    mutated = random.choice(genes)
    return replace(child, **{mutated: getattr(draw_pipeline(pairs, random), mutated)})
