"""Chat models that run in this process, through transformers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from threading import Event
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

from arena.core.errors import ArenaError
from arena.core.meter import current_meter
from arena.models.identity import get_model_identity
from arena.models.neural import load_model, select_device, select_fast_dtype

from .base import LLM, Reply, ReplyCallback, Request
from .decoding import Generation, select_decoder
from .name import ModelSpec

_CAPPED_CHUNK_SIZE = 64  # rows charged together; a larger worst case would halt a game far below its cap
_OPEN_REASONING = re.compile(r"<think>\s*\Z")


class LocalLLM(LLM):
    """A Hugging Face chat model, on the best device that this machine has."""

    batch_size = 128

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._model_identity = get_model_identity(spec.model)
        self.tokenizer = load_model(spec.model, AutoTokenizer)
        if not self.tokenizer.chat_template:
            raise ArenaError(f"'{spec.model}' has no chat template. Choose an instruction-tuned model.")

    @cached_property
    def model(self) -> Any:
        """Loaded at the first request that the cache cannot answer."""
        if get_model_identity(self.spec.model) != self._model_identity:
            raise ArenaError(f"The directory '{self.spec.model}' changed while it was in use.")
        device = select_device()
        model = load_model(self.spec.model, AutoModelForCausalLM, dtype=select_fast_dtype(device)).to(device)
        _merge_adapters(model)
        self._decode = select_decoder(model)
        return model.eval()

    def get_identity(self) -> Any:
        return [super().get_identity(), self._model_identity]

    def generate_uncached(
        self, requests: Sequence[Request], on_reply: ReplyCallback, stop: Event
    ) -> Iterator[int]:
        rows = {self._build_generation(request): request for request in requests}
        for row in [row for row in rows if row.request.max_tokens < 1]:
            on_reply(rows.pop(row), Reply(failure="too long for the model"))
        meter, queue, done = current_meter(), list(rows), len(requests) - len(rows)
        chunk_size = (
            len(requests) if meter.caps["tokens"] is None and not self.spec.cap else _CAPPED_CHUNK_SIZE
        )
        while queue and not stop.is_set():
            chunk, queue = queue[:chunk_size], queue[chunk_size:]
            input_tokens = sum(len(row.prompt) for row in chunk)
            max_cost = self.spec.compute_cost(input_tokens, sum(row.request.max_tokens for row in chunk))
            with meter.charge(str(self.spec), max_cost, self.spec.cap) as charge:
                for step in self._decode(self.model, chunk):
                    for row in (row for row in step if row.done):
                        on_reply(rows[row], self._build_reply(row))
                    yield done + int(sum(map(_estimate_progress, step)))
                    done += sum(row.done for row in step)
                    if stop.is_set():
                        break
                charge.cost = self.spec.compute_cost(input_tokens, sum(len(row.output) for row in chunk))

    def _build_generation(self, request: Request) -> Generation:
        """Apply the chat template and the LLM's options. The reply may take what is left of the context."""
        options, chat = self.spec.options, request.messages
        effort = {"reasoning_effort": options.effort} if options.effort else {}
        prompt = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, **effort)["input_ids"]
        cap = request.max_tokens + options.reasoning_tokens
        if context := getattr(self.model.config.get_text_config(), "max_position_embeddings", None):
            cap = min(cap, context - len(prompt))
        temperature = request.temperature if options.temperature is None else options.temperature
        model_eos_ids = self.model.generation_config.eos_token_id
        eos_ids = {
            self.tokenizer.eos_token_id,
            *(model_eos_ids if isinstance(model_eos_ids, list) else [model_eos_ids]),
        }
        return Generation(list(prompt), replace(request, max_tokens=cap, temperature=temperature), eos_ids)

    def _build_reply(self, row: Generation) -> Reply:
        """Special tokens stay in, as they mark the reasoning, which some chat templates open themselves."""
        prefix = "<think>" if _OPEN_REASONING.search(self.tokenizer.decode(row.prompt[-5:])) else ""
        return Reply.from_output(prefix + self.tokenizer.decode(row.output), finished=row.finished)


def _merge_adapters(model: Any) -> None:
    """Fold LoRA layers into the weights that they adapt."""
    for name, module in list(model.named_modules()):
        if hasattr(module, "lora_A"):
            module.merge()
            model.set_submodule(name, module.base_layer)
            model.requires_grad_(True)  # with frozen weights, torch copies the output layer for every row


def _estimate_progress(row: Generation) -> float:
    """Return the completed share of `row`, assuming that a rewrite is about as long as its prompt."""
    return 1 if row.done else min(0.95, len(row.output) / min(len(row.prompt), row.request.max_tokens))
