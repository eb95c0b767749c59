"""Compares the accuracy of Arena's (TED)^n with the plain loop's, seed by seed.

python benchmarks/accuracy.py VARIANT... [--case DIRECTORY | --size N] [--seeds 0 1 2 3 4] [--model NAME]

A variant is `plain` (the baseline loop), `default`, or settings, as in epochs=10,precision=float32.
Under one seed, all variants share the split, the head's initial weights and the random draws of rows.
Each is compared with the first. `--model untrained` builds DistilBERT from its config.
"""

import argparse
import tempfile
from pathlib import Path

import baselines
import numpy as np
from cases import Case
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from arena.core.arrays import Floats
from arena.core.players.registry import Spec, build
from arena.core.seeds import derive_seed
from arena.core.settings import parse_assignment
from arena.detectors.folds import assign_folds
from arena.eval.training import train

DISTILBERT = "distilbert/distilbert-base-uncased"


def train_and_score(
    variant: str, model: str, case: Case, seed: int = 0, learning_rate: float = 1e-5
) -> Floats:
    """Train (TED)^n on `case`, and return the scores of its test sentences."""
    texts = case.test_sentences()[0]
    if variant == "plain":
        from arena.models.neural import select_device

        folds = assign_folds({"human": case.human, "batch": case.batch}, {}, seed)
        plain = baselines.PlainTed(model, select_device(), derive_seed(seed, 0), learning_rate)
        plain.train(case.human, case.batch, [folds["human"], folds["batch"]])
        return plain.predict(texts)
    settings = {} if variant == "default" else dict(map(parse_assignment, variant.split(",")))
    epoch_count = settings.pop("epochs", 3)
    backbone = Spec("encoder", **{"model": model, "learning_rate": learning_rate} | settings)
    detector = build("detector", Spec("pu", backbone=backbone, epochs=epoch_count), seed)
    return np.asarray(train(detector, case.human, [], case.batch).score(texts))


def save_untrained_encoder(case: Case, directory: Path, **sizes: int) -> str:
    """Save a randomly initialised DistilBERT, with a vocabulary learnt from `case`, and return its path."""
    import torch
    from transformers import AutoModel, DistilBertConfig, DistilBertTokenizer

    torch.manual_seed(0)
    config = DistilBertConfig.from_dict(sizes)
    tokenizer = DistilBertTokenizer(model_max_length=config.max_position_embeddings)
    texts = [case.human, case.batch, case.test]
    tokenizer.train_new_from_iterator(texts, config.vocab_size, show_progress=False).save_pretrained(
        directory
    )
    AutoModel.from_config(config).save_pretrained(directory)
    return str(directory)


def format_mean_interval(seed_values: ArrayLike) -> str:
    """Format the mean of `seed_values` in %, with its 95% t interval if there are several."""
    values = 100 * np.asarray(seed_values)
    if len(values) < 2:
        return f"{values.mean():.1f}"
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{values.mean():.1f} ({values.mean() - margin:.1f} to {values.mean() + margin:.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--case", type=Path)
    parser.add_argument("--size", type=int, default=200, help="known human texts of the starter corpus")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--model", default=DISTILBERT)
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    options = parser.parse_args()
    case = Case.read(options.case) if options.case else Case.starter(options.size)
    is_ai = case.test_sentences()[1]
    accuracies: dict[str, list[float]] = {variant: [] for variant in options.variants}
    with tempfile.TemporaryDirectory() as scratch:
        model = save_untrained_encoder(case, Path(scratch)) if options.model == "untrained" else options.model
        for seed in options.seeds:
            for variant, values in accuracies.items():
                p_ai = train_and_score(variant, model, case, seed, options.learning_rate)
                values.append(balanced_accuracy_score(is_ai, p_ai >= 0.5))
                auc = roc_auc_score(is_ai, p_ai)
                print(
                    f"{variant}, seed {seed}: balanced accuracy {values[-1]:.4f}, AUC {auc:.4f}", flush=True
                )
    reference, *other_variants = accuracies
    for variant in other_variants:
        differences = np.subtract(accuracies[variant], accuracies[reference])
        print(f"{variant} minus {reference}: {format_mean_interval(differences)} points")


if __name__ == "__main__":
    main()
