"""Turns the files of each named corpus into Arena's rows. Texts stay as their authors published them."""

import json
import pickletools
import re
from collections.abc import Iterator, Mapping
from compression import zstd
from hashlib import sha256
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from arena.core.errors import ArenaError
from arena.core.files import read_json

from .input_file import InputFile
from .layouts import Row
from .options import ReadOptions
from .table_readers import read_rows

Files = Mapping[str, Path]  # by their paths in the repository
_BISCOPE_DOMAINS = {"Arxiv": "arxiv_cs", "Yelp": "reviews"}
_HART_SIMPLIFIER = "gpt-4o-2024-11-20"
_GHOSTBUSTER_PATH = re.compile(r"[^/]+/(essay|reuter|wp)/(human|claude|gpt\w*)/((?:[A-Z][^/]+/)?\d+)\.txt")
_LIST_OPCODES = {"PROTO", "FRAME", "EMPTY_LIST", "MEMOIZE", "MARK", "APPEND", "APPENDS", "STOP"}
_VIETNAMESE = re.compile("[\u01a1\u01b0\u0111\u1ea0-\u1ef9]")


def _make_row(
    text: str, group: str, generator: str, domain: str, attack: str = "none", mode: str = ""
) -> Row:
    label = "human" if generator == "human" else "ai"
    row = {"group": group, "text": text, "label": label, "generator": generator, "attack": attack}
    return row | {"domain": domain} | ({"mode": "human" if label == "human" else mode} if mode else {})


def _read_records(file: Path, text_column: str = "text") -> Iterator[Row]:
    reading = ReadOptions(columns={"text": text_column})
    return (row for _, row in read_rows(InputFile.from_path(file), reading) if row)


def convert_l2r(files: Files) -> Iterator[Row]:
    """Read DOMAIN/GENERATOR.json, in the order of DOMAIN/human.json."""
    for path, file in files.items():
        domain, generator = path.removesuffix(".json").split("/")
        for index, text in _align_texts(read_json(file), read_json(files[f"{domain}/human.json"])):
            yield _make_row(text, f"l2r:{domain}:{index}", generator, domain)


def convert_biscope(files: Files) -> Iterator[Row]:
    """Read [Paraphrased_]Dataset/TASK/TASK_GENERATOR.json, in the order of the task's human file."""

    def read_texts(file: Path) -> list[str]:
        return [item["abs"] if isinstance(item, dict) else item for item in read_json(file)]

    for path, file in files.items():
        task, generator = Path(path).stem.split("_", 1)
        attack = "paraphrase" if path.startswith("Paraphrased") else "none"
        for index, text in _align_texts(
            read_texts(file), read_texts(files[f"Dataset/{task}/{task}_human.json"])
        ):
            yield _make_row(text, f"biscope:{task}:{index}", generator, _BISCOPE_DOMAINS[task], attack)


def convert_outfox(files: Files) -> Iterator[Row]:
    """Read data/GENERATOR/SPLIT/SPLIT_KIND.pkl and data/dipper/GENERATOR/SPLIT_attacks.pkl."""
    for path, file in files.items():
        _, first, second, name = path.split("/")
        generator = second if first == "dipper" else "human" if first == "common" else first
        attack = "dipper" if first == "dipper" else "outfox" if "outfox" in name else "none"
        for index, text in enumerate(_parse_pickled_strings(file)):
            yield _make_row(
                text, f"outfox:{name.partition('_')[0]}:{index}", generator, "student_essay", attack
            )


def convert_faid(files: Files) -> Iterator[Row]:
    """Read data/SUBSET/[human---]GENERATOR-text/SPLIT.jsonl. FAIDSet's generated texts share an order."""
    for path, file in files.items():
        _, subset, authors, split = path.removesuffix(".jsonl").split("/")
        *edited, generator = authors.removesuffix("-text").split("---")
        mode = "edit" if edited else "human" if generator == "human" else "generate"
        is_aligned = subset == "FAIDSet" and mode == "generate"
        for index, text in enumerate(record["text"] for record in _read_records(file)):
            group = f"faid:{subset}:{mode if is_aligned else authors}:{split}:{index}"
            language = "vi" if len(_VIETNAMESE.findall(text)) > 0.02 * len(text) else "en"
            row = _make_row(text, group, generator, "essay" if "Domain" in subset else "academic")
            yield row | {"mode": mode, "subset": subset, "language": language}


def convert_humanizerbench(files: Files) -> Iterator[Row]:
    """Read data/cycles/MONTH/samples.json has the AI texts, and tests.json beside it their rewrites."""
    for path in (path for path in files if path.endswith("samples.json")):
        samples = {
            sample["id"]: _make_row(
                sample["input_text"], sample["id"], sample["source_model_slug"], sample["category"]
            )
            | {"id": sample["id"], "cycle": Path(path).parent.name}
            for sample in read_json(files[path])
        }
        yield from samples.values()
        for test in read_json(files[path.replace("samples", "tests")]):
            rewrite = {"id": test["id"], "text": test["output_text"], "attack": test["humanizer_slug"]}
            yield samples[test["sample_id"]] | rewrite


def convert_hart(files: Files) -> Iterator[Row]:
    """Read benchmark/hart/DOMAIN.SPLIT.json. A record's `content` is an LLM's simplification of its text."""
    for file in files.values():
        for record in read_json(file):
            group, domain = f"hart:{record['id'].rpartition('/')[2]}", record["domain"]
            operation, _, model = record["language_source"].partition(":")
            is_humanized = operation == "humanize"
            generator = record["content_source"].partition(":")[2] if is_humanized else model or "human"
            mode = "edit" if operation == "rephrase" else "generate"
            attack = record["language_source"] if is_humanized else "none"
            extra = {"year": (record["date"] or "")[:4], "language": "zh" if "-zh." in file.name else "en"}
            yield _make_row(record["generation"], group, generator, domain, attack, mode) | extra
            if generator == "human":
                yield _make_row(record["content"], group, _HART_SIMPLIFIER, domain, mode="simplify") | extra


def _read_ghostbuster_archive(file: Path) -> Iterator[tuple[re.Match[str], bytes]]:
    with ZipFile(file) as archive:
        for name in sorted(archive.namelist()):
            if match := _GHOSTBUSTER_PATH.fullmatch(name):
                yield match, archive.read(name)


def hash_ghostbuster_archive(file: Path) -> str:
    """Return the SHA-256 of the members that are read. The bytes of a GitHub archive are not stable."""
    digest = sha256()
    try:
        for match, content in _read_ghostbuster_archive(file):
            digest.update("/".join(match.groups()).encode() + sha256(content).digest())
    except BadZipFile:
        return ""
    return digest.hexdigest()


def convert_ghostbuster(files: Files) -> Iterator[Row]:
    """Read DOMAIN/AUTHOR[_PROMPT]/NAME.txt from the repository's archive."""
    for file in files.values():
        for match, content in _read_ghostbuster_archive(file):
            domain, directory, name = match.groups()
            author, _, prompt = directory.partition("_")
            generator = "gpt-3.5-turbo" if author == "gpt" else author
            attack = f"prompt:{prompt}" if prompt else "none"
            yield _make_row(
                content.decode(), f"ghostbuster:{domain}:{name}", generator, domain, attack, "generate"
            )


def convert_cheat(files: Files) -> Iterator[Row]:
    """Read data/ieee-init, data/ieee-chatgpt-generation and data/ieee-chatgpt-polish, which share ids."""
    for path, file in files.items():
        generator = "gpt-3.5-turbo" if "chatgpt" in path else "human"
        mode = "edit" if "polish" in path else "generate"
        for record in _read_records(file, "abstract"):
            yield _make_row(
                record["abstract"], f"cheat:{int(record['id'])}", generator, "ieee_abstract", mode=mode
            )


def convert_m4_arxiv(files: Files) -> Iterator[Row]:
    """Read data/arxiv_MODEL.jsonl. text-davinci-003 rephrases; the others write from the title."""
    for path, file in files.items():
        mode = "edit" if "davinci" in path else "generate"
        for record in _read_records(file, "human_text"):
            group = f"m4:{sha256(' '.join(record['human_text'].split()).encode()).hexdigest()[:12]}"
            for column, generator in (("human_text", "human"), ("machine_text", record["model"])):
                yield _make_row(record[column], group, generator, "arxiv_abstract", mode=mode)


def convert_slop_ninja(files: Files) -> Iterator[Row]:
    """Read datasets/detector-v6/SPLIT.jsonl.zst, keeping the records whose rights allow a released model."""
    for file in files.values():
        for record in map(json.loads, zstd.decompress(file.read_bytes()).splitlines()):
            if not record["rights"]["model_release"]:
                continue
            generation = record["generation"] or {"model_revision": "human", "operation": ""}
            generator = generation["model_revision"].partition("@")[0].rpartition("/")[2].lower()
            mode = generation["operation"].replace("draft", "generate")
            group = f"slop-ninja:{record['source_group']}"
            yield _make_row(
                record["text"], group, generator, record["source"]["collection"], mode=mode or "human"
            )


def convert_adversarial_paraphrases(files: Files) -> Iterator[Row]:
    """Read MAGE's human texts, and paraphrases of its AI texts, which share an order in every Arrow file."""
    for path, file in files.items():
        if path.endswith(".json"):
            for index, record in enumerate(read_json(file)):
                yield _make_row(record["text"], f"adversarial:human:{index}", "human", "mage", mode="human")
            continue
        guide = Path(path).parent.name
        attack = "paraphrase" if guide == "noadv" else f"guided_paraphrase:{guide}"
        for index, text in enumerate(pa.ipc.open_stream(file.read_bytes()).read_all()["text"].to_pylist()):
            yield _make_row(text, f"adversarial:ai:{index}", "llama-3-8b-instruct", "mage", attack, "edit")


def convert_slop_score(files: Files) -> Iterator[Row]:
    """Read results/MODEL.json. Texts that answer one prompt share a group."""
    for path, file in files.items():
        for result in read_json(file).values():
            for sample in result["samples"]:
                group = f"slop-score:{sha256(sample['prompt'].encode()).hexdigest()[:12]}"
                yield _make_row(
                    sample.get("output") or "", group, Path(path).stem, "story_or_essay", mode="generate"
                )


def _parse_pickled_strings(file: Path) -> Iterator[str]:
    """Yield the items of a pickled list of strings. Its opcodes are only parsed, so nothing in it can run."""
    for opcode, argument, _ in pickletools.genops(file.read_bytes()):
        if opcode.name in ("BINUNICODE", "SHORT_BINUNICODE"):
            yield str(argument)
        elif opcode.name not in _LIST_OPCODES:
            raise ArenaError(f"{file.name} is not a plain list of strings.")


def _align_texts(texts: list[str], sources: list[str]) -> Iterator[tuple[int, str]]:
    """Pair each text with its source's index. Gemini skipped some, so a shorter list is aligned by cosine."""
    if len(texts) == len(sources):
        return enumerate(texts)
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectors = TfidfVectorizer(sublinear_tf=True, stop_words="english").fit_transform(texts + sources)
    cosines = (vectors[: len(texts)] @ vectors[len(texts) :].T).toarray()
    # totals[i][k] is the best sum of cosines up to text i, if k sources were skipped before it.
    totals = [np.zeros(len(sources) - len(texts) + 1)]
    for i, row in enumerate(cosines):
        totals.append(np.maximum.accumulate(totals[-1]) + row[i : i + len(totals[0])])
    skipped = [len(totals[0])]
    for total in totals[:0:-1]:
        skipped.append(int(total[: skipped[-1] + 1].argmax()))
    return ((i + k, text) for i, (k, text) in enumerate(zip(skipped[:0:-1], texts, strict=True)))
