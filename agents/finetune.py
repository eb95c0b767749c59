"""An evader that trains its own rewriter: first on the practice pairs, then on its own best outputs."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, NonNegativeInt, PositiveFloat, PositiveInt

from arena import ArenaError, Census, Evader, Move, Oracle, Spec, Turn
from arena.toolkit import NEURAL, derive_seed, emit_notice, needs_neural_extra
from arena.toolkit.surrogate import SurrogateSpec, make_surrogate_oracle, train_surrogate
from arena.toolkit.text import split_sentences

from .pairs import Pair, extract_sentence_pairs
from .turn_session import evaluate_move

_PROMPT = "Say this in plain words:\n{text}"
_ADAPTER = re.compile(r'"local:[^"]*lora-\d+"')  # in a move's JSON
_EDIT_WEIGHT = 3  # most of a human target is copied, so unweighted, the likeliest reply is nearly a copy
_DRAFT_TEMPERATURE = 0.5
_MIN_PAIR_COUNT = 8  # for a training step


def _parse_surrogate(value: object) -> object:
    return ("supervised" if value else None) if isinstance(value, bool) else value


@dataclass
class Finetune(Evader):
    """Fine-tunes a small local rewriter on the practice pairs, then on its own most human outputs.

    1. Its first turn learns from the practice pairs. Mirrors add and drop facts, so a model that learns to
       restore the human text learns to invent. Each target is therefore a human sentence, and its source is
       the same sentence with only the mirror's short rewordings put in. Edited tokens weigh three times as
       much as copied ones. If the corpus has no paraphrases, this step is skipped with a notice.
    2. Every turn samples several drafts of some practice sentences, and trains on the most human draft of
       each that passes the gate. A later turn continues from the last move's adapter.
    3. It plays the adapter with the highest mean P(human) on held-out practice texts.

    The move is the `prompt` humanizer with `llm = "local:DIRECTORY"`. That directory is in the turn's
    workspace, and holds the adapter as safetensors (about 20 MB).

    Args:
        model: The Hugging Face name or directory of a chat model. A LoRA adapter is trained for it.
        surrogate: A detector to train on the practice pairs and to ask in place of the oracle; true
            means `supervised`. It must be free and give probabilities.
        pairs: The maximum number of sentence pairs to learn from in the first round.
        steps: Steps of self-training in each round, within `budget.trials` and `budget.queries`.
        sentences: Practice sentences that each step rewrites.
        drafts: Rewrites sampled for each of them.
        validation: Practice texts that are held out to choose among the adapters.
        learning_rate: The rate for the pairs. Self-training uses a third of it.
        max_edit: The limit on content words that one edit replaces. A lower one is more faithful.
        nli: The model that checks each rewritten sentence for entailment, or "" for none.
        retries: How many more samples a sentence gets before it is left as it was.
    """

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    surrogate: Annotated[SurrogateSpec | None, BeforeValidator(_parse_surrogate)] = None
    pairs: NonNegativeInt = 1000
    steps: NonNegativeInt = 1
    sentences: PositiveInt = 300
    drafts: PositiveInt = 3
    validation: PositiveInt = 20
    learning_rate: PositiveFloat = 1e-3
    max_edit: PositiveInt = 3
    nli: str = "cross-encoder/nli-deberta-v3-xsmall"
    retries: NonNegativeInt = 1

    needs = (NEURAL,)
    english_only = True

    def opening(self, census: Census) -> Move:
        """Import the training code, so that a missing library stops the game before it starts."""
        with needs_neural_extra("The evader 'finetune'"):
            from . import finetune_lora  # noqa: F401
        return Move()

    def move(self, turn: Turn) -> Move:
        if "?" in str(turn.workspace):
            raise ArenaError(f"finetune names its weights by path, so {turn.workspace} may have no '?'.")
        validation_count = min(self.validation, len(turn.texts) // 3)
        validation = turn.texts[:validation_count]
        texts, originals = turn.texts[validation_count:], turn.originals[validation_count:]
        oracle = turn.oracle
        if self.surrogate:
            seed = derive_seed(self.seed, "surrogate")
            oracle = make_surrogate_oracle(train_surrogate(self.surrogate, seed, texts, originals))
        best = _find_latest_adapter(turn.history) or self._train_on_pairs(turn, texts, originals)
        best_score = self._evaluate_adapter(turn, oracle, best, validation, 0)
        sentences = list(
            dict.fromkeys(s.strip() for text in texts for s in split_sentences(text) if s.strip())
        )
        for step in range(1, 1 + min(self.steps, turn.trials)):
            count = min(
                self.sentences, len(sentences), max(0, oracle.left - validation_count) // (1 + self.drafts)
            )
            sample = Random(derive_seed(self.seed, step)).sample(sentences, count)
            pairs = self._select_best_drafts(turn, oracle, best, sample)
            if len(pairs) < _MIN_PAIR_COUNT:
                turn.report(
                    "reflection", text=f"Only {len(pairs)} drafts beat their source: too few to learn from."
                )
                break
            tuned = self._train_adapter(turn, best, pairs, step)
            if (score := self._evaluate_adapter(turn, oracle, tuned, validation, step)) >= best_score:
                best, best_score = tuned, score
        for directory in turn.workspace.glob("lora-*"):
            if directory != best:
                shutil.rmtree(directory)
        return self._make_move(best, temperature=0, retries=self.retries)

    def _train_on_pairs(
        self, turn: Turn, texts: Sequence[str], originals: Sequence[str | None]
    ) -> Path | None:
        pairs = extract_sentence_pairs(texts, originals)[: self.pairs]
        if len(pairs) >= _MIN_PAIR_COUNT:
            return self._train_adapter(turn, None, pairs, 0)
        emit_notice(
            "evader",
            f"finetune has only {len(pairs)} paraphrased sentences, so it began with an untuned model.",
        )
        return None

    def _train_adapter(
        self, turn: Turn, initial_adapter: Path | None, pairs: Sequence[Pair], step: int
    ) -> Path:
        from .finetune_lora import train_adapter

        turn.report(
            "reflection", text=f"Training on {len(pairs)} {'of its own' if step else 'human'} sentences."
        )
        chats = [(_PROMPT.format(text=source), target) for source, target in pairs]
        directory, rate = turn.workspace / f"lora-{step}", self.learning_rate / (3 if step else 1)
        train_adapter(
            self.model,
            initial_adapter,
            chats,
            directory,
            learning_rate=rate,
            edit_weight=1 if step else _EDIT_WEIGHT,
            seed=derive_seed(self.seed, "fit", step),
        )
        return directory

    def _select_best_drafts(
        self, turn: Turn, oracle: Oracle, adapter: Path | None, sentences: list[str]
    ) -> list[Pair]:
        """Pair each sentence with its best draft that passes the gate, if that scores as more human."""
        drafts = {sentence: [sentence] for sentence in sentences}
        for draw in range(self.drafts if sentences else 0):
            move = self._make_move(adapter, temperature=_DRAFT_TEMPERATURE, draw=draw)
            for sentence, rewrite in zip(sentences, turn.apply(move, sentences), strict=True):
                drafts[sentence] += [rewrite.text] if rewrite.text and not rewrite.failure else []
        queries = [text for versions in drafts.values() if len(set(versions)) > 1 for text in versions]
        scores = dict(zip(queries, np.nan_to_num(oracle(queries), nan=1.0), strict=True))
        best = {
            sentence: min(versions, key=scores.__getitem__)
            for sentence, versions in drafts.items()
            if sentence in scores
        }
        return [(sentence, draft) for sentence, draft in best.items() if draft != sentence]

    def _evaluate_adapter(
        self, turn: Turn, oracle: Oracle, adapter: Path | None, texts: Sequence[str], step: int
    ) -> float:
        """Return the mean P(human) of the rewrites of `texts`, or 0 if too few queries are left."""
        if not 0 < len(texts) <= oracle.left:
            return 0.0
        result = evaluate_move(
            replace(turn, oracle=oracle), self._make_move(adapter, temperature=0, retries=self.retries), texts
        )
        idea = f"self-training, step {step}" if step else "before self-training"
        fields = {"p_human": result.p_human, "pass_rate": result.pass_rate, "queries_left": turn.oracle.left}
        turn.report("trial", trial=step, idea=idea, **fields)
        return result.p_human

    def _make_move(self, adapter: Path | None, **sampling: float) -> Move:
        checks = {"by_sentence": True, "max_edit": self.max_edit, "nli": self.nli or None}
        return Move.of(
            Spec("prompt", llm=f"local:{adapter or self.model}", prompts=[_PROMPT], **checks, **sampling)
        )


def _find_latest_adapter(history: Sequence[Move]) -> Path | None:
    """Return the last adapter in `history`, at any depth, because another evader can wrap the move."""
    names = [json.loads(name) for move in history for name in _ADAPTER.findall(move.model_dump_json())]
    return Path(names[-1].removeprefix("local:")) if names else None
