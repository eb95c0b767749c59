"""Compare Arena's detectors with the alternatives, on the same texts, at 1% false positives.

python benchmarks/side_by_side.py CORPUS... [--detector NAME]... [--known 400] [--size 200]
    [--newcomers FILE] [--humanized CORPUS] [--lm MODEL] [--out rows.csv]

Each corpus gives `known` human texts, as many by its commonest generator, and a batch of `size` other humans
and `size` texts by its other generators. No group is in two of these. The first corpus's humans then share a
batch with the human texts of --newcomers, and one with the attacked texts of --humanized. A detector that
does not learn sets its threshold on 100 of the known humans.

--lm is the zero-shot detectors' base model, and MODEL-Instruct its partner. With --sampled, the batch's AI
texts are that base model's own continuations of human texts, where both should have an AUC near 1.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import arena
from arena.core.outcomes import compute_wilson_interval
from arena.core.players.registry import Spec, build
from arena.data.load import load_corpus, load_texts, select_unattacked
from arena.eval.release import Release

FPR = 0.01
PROMPT, CONTINUATION = 20, 80  # tokens


def build_specs(lm: str) -> dict[str, Spec]:
    return {
        "adaptive": Spec("adaptive"),
        "general": Spec("general"),
        "supervised": Spec("supervised"),
        "pu": Spec("pu"),
        "pu-distilbert": Spec("pu", backbone="distilbert/distilbert-base-uncased"),
        "fast-detectgpt": Spec("fast-detectgpt", scoring=f"{lm}-Instruct", sampling=lm),
        "binoculars": Spec("binoculars", observer=lm, performer=f"{lm}-Instruct"),
        "roberta-openai": Spec("pretrained", model="openai-community/roberta-base-openai-detector"),
    }


def split_corpus(corpus: pd.DataFrame, known: int, size: int, seed: int) -> dict[str, list[str]]:
    rows = select_unattacked(corpus).sample(frac=1, random_state=seed)
    humans, ais = rows[rows.label == "human"].drop_duplicates("group"), rows[rows.label == "ai"]
    is_old = ais.generator == ais.generator.mode()[0]
    known_humans, batch_humans = humans[:known], humans[known : known + size]
    new = ais[(~is_old | is_old.all()) & ~ais.group.isin([*known_humans.group, *batch_humans.group])]
    new = new.drop_duplicates("group")[:size]
    old = ais[is_old & ~ais.group.isin([*batch_humans.group, *new.group])].drop_duplicates("group")
    old = old.sort_values("group", key=lambda groups: ~groups.isin(known_humans.group), kind="stable")[:known]
    parts = {"human": known_humans, "ai": old, "batch humans": batch_humans, "new AI": new}
    if empty := [name for name, part in parts.items() if part.empty]:
        raise SystemExit(f"The corpus leaves no texts for '{empty[0]}'. Lower --known or --size.")
    return {name: list(part.text) for name, part in parts.items()}


def sample_continuations(lm: str, texts: list[str], seed: int) -> tuple[list[str], list[str]]:
    """Return `texts` truncated to one length, and their openings continued by top-50 sampling."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from arena.models.neural import load_frozen_model, load_model

    tokenizer, model = load_model(lm, AutoTokenizer), load_frozen_model(lm, AutoModelForCausalLM)
    length = PROMPT + CONTINUATION
    real = torch.tensor([ids[:length] for ids in tokenizer(texts)["input_ids"] if len(ids) >= length])
    torch.manual_seed(seed)
    options = {"do_sample": True, "top_k": 50, "min_length": length, "max_length": length}
    sampled = model.generate(real[:, :PROMPT].to(model.device), **options)
    return tokenizer.batch_decode(real), tokenizer.batch_decode(sampled)


def share_forward_passes(detector: Any, cache: dict[Any, Any]) -> None:
    """Both zero-shot detectors need the same sums, so the second gets them free."""
    compute_sums = detector.sums

    def sums(texts: list[str], *models: str) -> Any:
        if (key := (*texts, *models)) not in cache:
            cache[key] = compute_sums(texts, *models)
        return cache[key]

    detector.sums = sums


def measure_detector(
    spec: Spec, texts: dict[str, list[str]], seed: int, sums: dict[Any, Any]
) -> Iterator[dict[str, Any]]:
    """A detector that learns goes through `arena.detect`. Any other scores each text only once."""
    detector, batch_humans = build("detector", spec, seed), texts["batch humans"]
    frozen = not (detector.capabilities.fit or detector.capabilities.adapt)
    is_timed = not (sums and hasattr(detector, "sums"))
    if hasattr(detector, "sums"):
        share_forward_passes(detector, sums)
    if frozen:
        release = Release(spec.label, detector, texts["human"][:100], [], FPR)
        threshold = release.get_threshold("document") if texts["human"] else np.inf
    for kind in [kind for kind in texts if kind not in ("human", "ai", "batch humans")]:
        batch, started = batch_humans + texts[kind], time.perf_counter()
        if frozen:
            scores = release.score_texts(batch)
            flagged = scores >= threshold
        else:
            ai = texts["ai"] if "ai" in detector.labels else None
            options: dict[str, Any] = {"human": texts["human"], "ai": ai, "settings": {"seed": seed}}
            result = arena.detect(batch, detector=spec, fpr=FPR, **options)
            scores, flagged = result.score.to_numpy(), result.flagged.to_numpy()
        speed = len(batch) / (time.perf_counter() - started)
        is_added, scored = np.arange(len(batch)) >= len(batch_humans), ~np.isnan(scores)
        low, high = compute_wilson_interval(flagged[is_added].mean(), int(is_added.sum()))
        yield {
            "texts": kind,
            "n": is_added.sum(),
            "flagged": flagged[is_added].mean(),
            "low": low,
            "high": high,
            "batch humans flagged": flagged[~is_added].mean(),
            "auc": roc_auc_score(is_added[scored], scores[scored]),
            "texts a second": speed if kind == "new AI" and is_timed else np.nan,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--detector", action="append", choices=build_specs(""))
    parser.add_argument("--known", type=int, default=400)
    parser.add_argument("--size", type=int, default=200)
    parser.add_argument("--newcomers")
    parser.add_argument("--humanized")
    parser.add_argument("--lm", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--sampled", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    extra_texts = {}
    if options.newcomers:
        extra_texts["new humans"] = load_texts(options.newcomers)
    if options.humanized:
        extra_texts["humanized AI"] = load_corpus(options.humanized).query(
            "label == 'ai' and attack != 'none'"
        )
    specs, rows = build_specs(options.lm), []
    for corpus in options.corpora:
        texts = split_corpus(load_corpus(corpus), options.known, options.size, options.seed)
        for kind, table in (
            extra_texts.items() if corpus == options.corpora[0] else ()
        ):  # a third of their batch
            texts[kind] = list(table.text.sample(frac=1, random_state=options.seed)[: options.size // 2])
        if options.sampled:
            real, sampled = sample_continuations(options.lm, texts["batch humans"], options.seed)
            texts = {"human": [], "batch humans": real, "new AI": sampled}
        sums: dict[Any, Any] = {}
        for name in options.detector or (["fast-detectgpt", "binoculars"] if options.sampled else specs):
            labels = {"corpus": Path(corpus).stem, "detector": name}
            rows += [labels | row for row in measure_detector(specs[name], texts, options.seed, sums)]
            if options.out:
                pd.DataFrame(rows).to_csv(options.out, index=False)
    columns = ["corpus", "detector", "n", "auc"] if options.sampled else None  # it sets no threshold
    print(pd.DataFrame(rows, columns=columns).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
