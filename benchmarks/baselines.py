"""What a competent user would write without Arena. `speed.py` times these against Arena's own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from arena.core.arrays import Floats, Ints
from arena.core.text import split_scorable_sentences
from arena.eval.metrics import Scored


def estimate_plain_bbe(positive: Floats, unlabelled: Floats) -> float:
    thresholds = np.unique(np.concatenate([positive, unlabelled]))
    qp, qu = (1 - np.searchsorted(np.sort(s), thresholds) / len(s) for s in (positive, unlabelled))
    slack = 1.01 * sum(np.sqrt(np.log(40) / (2 * len(s))) for s in (positive, unlabelled))
    qp, qu = qp[qp > 0], qu[qp > 0]
    best = np.argmin((qu + slack) / qp)
    return float(min(1, qu[best] / qp[best]))


class PlainTed:
    """(TED)^n as a transformers loop: per-batch padding, 8 + 8 sentences a step, fp32, default AdamW."""

    def __init__(self, model: str, device: Any, seed: int = 0, learning_rate: float = 1e-5) -> None:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        torch.manual_seed(seed)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(model)
        self.network = AutoModelForSequenceClassification.from_pretrained(
            model, num_labels=2, use_kernels=False
        ).to(device)
        self.device, self.seed, self.learning_rate = device, seed, learning_rate

    def compute_logits(self, texts: Sequence[str]) -> Any:
        inputs = self.tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        return self.network(**inputs.to(self.device)).logits

    def predict(self, texts: Sequence[str]) -> Floats:
        import torch

        self.network.eval()
        with torch.inference_mode():
            parts = [
                self.compute_logits(texts[start : start + 32]).softmax(1)[:, 1]
                for start in range(0, len(texts), 32)
            ]
        return np.asarray(torch.cat(parts).cpu().numpy(), float)

    def train(self, human: Sequence[str], batch: Sequence[str], folds: Sequence[Ints]) -> None:
        """Fold 0 of each side calibrates."""
        import torch

        (p, calibration_p), (u, calibration_u) = (
            [
                [
                    s
                    for text, n in zip(texts, fold, strict=True)
                    if (n == 0) == held
                    for s in split_scorable_sentences(text)
                ]
                for held in (False, True)
            ]
            for texts, fold in zip((human, batch), folds, strict=True)
        )
        adam, alpha = torch.optim.AdamW(self.network.parameters(), lr=self.learning_rate), 0.0
        for epoch in (1, 2, 3):
            kept = [u[row] for row in np.argsort(self.predict(u))[round(alpha * len(u)) :]] if alpha else u
            count, random = min(len(p), len(kept)), np.random.default_rng([self.seed, epoch])
            positives, negatives = (
                [side[row] for row in random.permutation(len(side))[:count]] for side in (p, kept)
            )
            self.network.train()
            for start in range(0, count, 8):
                step = positives[start : start + 8] + negatives[start : start + 8]
                labels = (torch.arange(len(step), device=self.device) >= len(step) // 2).long()
                torch.nn.functional.cross_entropy(self.compute_logits(step), labels).backward()  # type: ignore[no-untyped-call]
                adam.step()
                adam.zero_grad()
            alpha = estimate_plain_bbe(-self.predict(calibration_p), -self.predict(calibration_u))


def build_pipeline_scorer(model: str, device: Any) -> Callable[[Sequence[str]], Floats]:
    from transformers import pipeline

    classify = pipeline(
        "text-classification",
        model=model,
        device=device,
        batch_size=32,
        truncation=True,
        model_kwargs={"use_kernels": False},
    )
    return lambda texts: np.array(
        [row["score"] if row["label"] == "ai" else 1 - row["score"] for row in classify(list(texts))]
    )


def compute_metrics_in_loop(human: Scored, ai: Scored, known: Scored, resamples: int) -> Floats:
    """Every metric of results.csv on each resample of groups, and the 95% intervals."""
    generator = np.random.default_rng(0)
    is_ai = np.arange(len(human.score) + len(ai.score)) >= len(human.score)
    score, p_ai, flagged, group = (
        np.concatenate([getattr(human, name), getattr(ai, name)])
        for name in ("score", "p_ai", "flagged", "group")
    )
    members = [
        [np.flatnonzero(groups == name) for name in np.unique(groups)] for groups in (group, known.group)
    ]
    rows = []
    for _ in range(resamples):
        test, held = (
            np.concatenate([m[i] for i in generator.integers(len(m), size=len(m))]) for m in members
        )
        y, s, p = is_ai[test], score[test], p_ai[test]
        human_recall, ai_recall = metrics.recall_score(y, flagged[test], average=None)
        fpr, tpr, _ = metrics.roc_curve(y, s)
        rows.append(
            [
                ai_recall,
                human_recall,
                (ai_recall + human_recall) / 2,
                metrics.auc(fpr, tpr),
                tpr[fpr <= 0.01].max(),
                tpr[fpr <= 0.05].max(),
                1 - p[~y].mean(),
                1 - p[y].mean(),
                metrics.log_loss(y, p, sample_weight=np.where(y, 1 / y.sum(), 1 / (~y).sum())),
                1 - estimate_plain_bbe(-known.score[held], -s) - y.mean(),
                p.mean() - y.mean(),
            ]
        )
    return np.asarray(np.quantile(rows, [0.025, 0.975], axis=0).T)
