"""The cases of `benchmarks/detection.py`: known texts and a batch, which share no group."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import pandas as pd

from arena.data.clean import clean

HUMAN_COUNT, KNOWN_AI_COUNT, BATCH_AI_COUNT = 300, 200, 150
MIN_HUMAN_COUNT = 110
PLAIN = "attack == 'none'"
# Each entry is a corpus and a query for its AI texts.
RECALL_CASES = {
    "generated": [
        ("hart", f"mode == 'generate' and {PLAIN}"),
        ("ghostbuster", "mode == 'generate'"),
        ("cheat", "mode == 'generate'"),
        ("outfox", PLAIN),
        ("faid_abstracts", "mode == 'generate'"),
        ("slop_ninja", "mode == 'generate'"),
        ("m4_arxiv", "mode == 'generate'"),
        ("agt2025_en", PLAIN),
    ],
    "edited": [
        ("l2r", PLAIN),
        ("biscope", PLAIN),
        ("hart", "mode == 'edit'"),
        ("cheat", "mode == 'edit'"),
        ("faid_abstracts", "mode == 'edit'"),
        ("slop_ninja", "mode == 'edit'"),
        ("m4_arxiv", "mode == 'edit'"),
    ],
    "humanized": [
        ("hart", "attack != 'none'"),
        ("outfox", "attack != 'none'"),
        ("biscope", "attack != 'none'"),
        ("adversarial_paraphrases", "attack != 'none'"),
    ],
    "chinese": [("agt2025_zh", PLAIN)],
}
# The known texts' corpus and domain, then those of the batch's other humans.
SHIFT_CASES = [
    ("hart:essay", "hart:news"),
    ("hart:writing", "hart:essay"),
    ("hart:news", "hart:writing"),
    ("ghostbuster:reuter", "ghostbuster:essay"),
    ("ghostbuster:wp", "ghostbuster:reuter"),
    ("biscope:reviews", "biscope:arxiv_cs"),
    ("biscope:arxiv_cs", "biscope:reviews"),
    ("slop_ninja:cmu-books-historical", "slop_ninja:wikinews|plos_one"),
    ("l2r:Sports|NewsArticle|Religious", "l2r:Business|Environmental|TechnicalWriting"),
    ("l2r:ProductReview|OnlineContent|Entertainment", "l2r:AcademicResearch|MedicalText|Finance"),
    ("outfox:", "arxiv_years:"),
    ("m4_arxiv:", "agt2025_en:"),
    ("outfox:", "learners:"),
    ("cheat:", "learners:"),
]
MARKS: dict[str, Callable[[str], str]] = {
    "word count": lambda text: f"{text} Word count: {len(text.split())}",
    "page number": lambda text: f"{text} 1",
    "pledge": lambda text: (
        f"Name: Student {len(text)}. Prompt: Discuss the pivotal role of innovation in fostering sustainable "
        f"growth, highlighting key insights. {text} I have neither given nor received aid on this work."
    ),
    "no punctuation": lambda text: text.lower().replace(",", "").replace(".", ""),
    "excerpt": lambda text: " ".join(text.split()[:40]),
}


class Case(NamedTuple):
    """`human` and `ai` are the known texts. The batch is `batch_human`, then `batch_ai`, then `filler`."""

    section: str
    name: str
    human: list[str]
    ai: list[str]
    batch_human: list[str]
    batch_ai: list[str]
    filler: tuple[str, ...] = ()  # humans whose flags are not counted

    @property
    def groups(self) -> dict[str, int]:
        return {text: _group_indices[text] for text in self.human + self.ai if text in _group_indices}


_group_indices: dict[str, int] = {}  # of every text drawn so far


@cache
def load_corpus(path: Path) -> pd.DataFrame:
    rows = pd.read_parquet(path)
    if "year" in rows:  # a human label after 2022 is unreliable
        rows = rows[~(pd.to_numeric(rows.year, errors="coerce") > 2022).fillna(False)]
    return rows[rows.text.str.len() > 80]


class Sampler:
    """Draws texts from the corpora in `directory`, at most one from each group."""

    def __init__(self, directory: Path, seed: int) -> None:
        self._directory, self._seed, self._used_groups = directory, seed, set[str]()

    def draw(self, source: str, query: str, count: int) -> list[str]:
        """Return up to `count` texts that match `query`, leaving half of a small corpus's groups unused."""
        corpus, _, domains = source.partition(":")
        rows = load_corpus(self._directory / f"{corpus}.parquet").query(query)
        rows = rows[~rows.group.isin(self._used_groups)]
        if domains:
            rows = rows[rows.domain.isin(domains.split("|"))]
        rows = rows.sample(frac=1, random_state=self._seed).drop_duplicates("group")
        rows = rows[: min(count, max(MIN_HUMAN_COUNT, len(rows) // 2))]
        self._used_groups.update(rows.group)
        texts = list(map(clean, rows.text))
        _group_indices.update(zip(texts, (-crc32(group.encode()) for group in rows.group), strict=True))
        return texts

    def draw_humans(self, source: str, count: int = HUMAN_COUNT) -> list[str]:
        return self.draw(source, "label == 'human'", count)

    def draw_ai(self, source: str, count: int, query: str = PLAIN) -> list[str]:
        return self.draw(source, f"label == 'ai' and {query}", count)


def draw_case(directory: Path, seed: int, corpus: str, query: str, known_query: str | None = None) -> Case:
    """Draw a case from one corpus. Its known AI texts match `known_query`, or else `query`."""
    sampler = Sampler(directory, seed)
    batch_ai, batch_human = sampler.draw_ai(corpus, BATCH_AI_COUNT, query), sampler.draw_humans(corpus)
    ai = deepcopy(sampler).draw_ai(corpus, KNOWN_AI_COUNT, known_query or query)  # may mirror known humans
    return Case("", corpus, sampler.draw_humans(corpus), ai, batch_human, batch_ai)


def generate_cases(directory: Path, seed: int) -> Iterator[Case]:
    for section, entries in RECALL_CASES.items():
        for corpus, query in entries:
            case = draw_case(directory, seed, corpus, query)
            yield case._replace(section=section)
            if corpus in ("l2r", "cheat") and section == "edited":
                rows = load_corpus(directory / f"{corpus}.parquet").query(f"label == 'ai' and {query}")
                first_groups = {_group_indices[text] for text in case.batch_human[:BATCH_AI_COUNT]}
                rows = rows[[-crc32(group.encode()) in first_groups for group in rows.group]]
                rewrites = list(map(clean, rows.drop_duplicates("group", keep="last").text))
                yield case._replace(section="humans beside their rewrites", batch_ai=rewrites)
    sampler = Sampler(directory, seed)
    human, batch_human = sampler.draw_humans("agt2025_en"), sampler.draw_humans("agt2025_en")
    batch_ai, ai = (sampler.draw_ai("humanizerbench", count, "attack != 'none'") for count in (40, 23))
    yield Case("humanized", "humanizerbench", human, ai, batch_human, batch_ai)

    for corpus, query, known_query in (
        ("hart", "attack == 'humanize:tool'", f"mode == 'generate' and {PLAIN}"),
        ("outfox", "attack == 'dipper'", f"generator == 'chatgpt' and {PLAIN}"),
        ("cheat", "mode == 'edit'", "mode == 'generate'"),
        ("l2r", "generator == 'GPT-4o'", "generator == 'Gemini-1.5-Pro'"),
        ("m4_arxiv", "generator == 'command-xlarge-nightly'", "generator == 'gpt-3.5-turbo'"),
    ):
        case = draw_case(directory, seed, corpus, query, known_query)
        yield case._replace(section="other known AI")

    for known, other in SHIFT_CASES:
        sampler, name = Sampler(directory, seed), f"{known[:18]} > {other[:18]}"
        human, others = sampler.draw_humans(known), sampler.draw_humans(other)
        ai, batch_ai = sampler.draw_ai(known, KNOWN_AI_COUNT), sampler.draw_ai(known, 50)
        yield Case("other humans", name, human, ai, others, batch_ai)
        if known.partition(":")[0] == other.partition(":")[0]:
            other_ai = sampler.draw_ai(other, KNOWN_AI_COUNT)
            yield Case("other humans and AI", name, human, ai, others, other_ai[:BATCH_AI_COUNT])
            yield Case("known AI of the other domain", name, human, other_ai, others, [])

    for corpus in ("biscope", "outfox", "l2r"):
        case = draw_case(directory, seed, corpus, PLAIN)
        for mark, add_mark in MARKS.items():
            human, batch_human, batch_ai = (
                list(map(add_mark, texts)) for texts in (case.human, case.batch_human, case.batch_ai)
            )
            name = f"{corpus}, {mark}"
            yield Case("mark on known", name, human, case.ai, case.batch_human, case.batch_ai)
            yield Case("mark on checked", name, case.human, case.ai, batch_human, batch_ai)
            yield Case("mark on both", name, human, case.ai, batch_human, case.batch_ai)
        batch_human, batch_ai = (
            list(map(MARKS["word count"], texts)) for texts in (case.batch_human[:100], case.batch_ai)
        )
        yield Case(
            "mark shared with AI",
            corpus,
            case.human,
            case.ai,
            batch_human,
            batch_ai,
            tuple(case.batch_human[100:]),
        )
        count = len(case.human) // 20
        yield case._replace(section="no mislabelled", ai=case.ai[count:])
        yield case._replace(
            section="5% mislabelled", human=case.human[count:] + case.ai[:count], ai=case.ai[count:]
        )
