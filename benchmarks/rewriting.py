"""Times LLM rewriting.

python benchmarks/rewriting.py remote [--texts 2000] [--concurrency 32] [--latency 0.2]
    How close prompts and sandboxed strategies come to the limit that a server's latency sets.

python benchmarks/rewriting.py local [ENGINE...] [--texts 256] [--gguf FILE]
    Arena's decoder against the alternatives, with the same prompts, caps, sampling and precision.
    llama.cpp needs `llama-server` on the PATH, built for this CPU, and the model in that precision as GGUF.
"""

import argparse
import json
import math
import multiprocessing
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import psutil
import requests

from arena.core.context import use_context
from arena.core.meter import Meter
from arena.core.players.registry import Spec, build
from arena.data.load import load_corpus
from arena.data.mirror import METHODS
from arena.models.llm import Request, compute_max_tokens, load_llm

# Prompts as tokens, and their requests -> the number of tokens written.
Engine = Callable[[list[list[int]], list[Request]], int]


class SlowEchoHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    latency = 0.0

    def do_POST(self) -> None:
        prompt = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][0]["content"]
        time.sleep(self.latency)
        body = json.dumps({"choices": [{"message": {"content": prompt}, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def time_remote(options: argparse.Namespace) -> None:
    SlowEchoHandler.latency, ThreadingHTTPServer.request_queue_size = options.latency, 512
    server = ThreadingHTTPServer(("127.0.0.1", 0), SlowEchoHandler)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    llm = f"openai:echo@http://127.0.0.1:{server.server_port}/v1?concurrency={options.concurrency}"
    texts = list(load_corpus("starter").text[: options.texts])
    limit = math.ceil(len(texts) / options.concurrency) * options.latency
    # The strategy goes first, so that its time includes the probe and importing the SDK.
    for spec in (Spec("strategy", code="def rewrite(text, llm): return llm(text)"), Spec("prompt")):
        with tempfile.TemporaryDirectory() as os.environ["ARENA_CACHE"]:
            started = time.perf_counter()
            rewrites = build("humanizer", Spec(spec.name, llm=llm, **spec.settings)).rewrite_all(texts)
            seconds = time.perf_counter() - started
        done = sum(isinstance(rewrite, str) for rewrite in rewrites)
        print(f"{spec.name}: {done} rewrites in {seconds:.1f} s, {seconds / limit:.2f}x the limit")


@contextmanager
def open_arena(options: argparse.Namespace) -> Iterator[Engine]:
    llm: Any = load_llm(f"local:{options.model}")
    llm.model.eval()

    def generate_replies(prompts: list[list[int]], calls: list[Request]) -> int:
        with (
            tempfile.TemporaryDirectory() as os.environ["ARENA_CACHE"],
            use_context(meter=(meter := Meter())),
        ):
            llm.generate(calls)
        return meter.spent.tokens - sum(map(len, prompts))

    yield generate_replies


@contextmanager
def open_transformers(options: argparse.Namespace) -> Iterator[Engine]:
    """`generate` on batches of similar length. Each row stops at its own cap."""
    import torch
    from transformers import AutoModelForCausalLM

    from arena.models.llm.decoding import TOP_K
    from arena.models.neural import load_model, select_device, select_fast_dtype

    model = load_model(options.model, AutoModelForCausalLM, dtype=select_fast_dtype(select_device())).to(
        select_device()
    )
    eos_id = torch.tensor(model.generation_config.eos_token_id).flatten()[0].item()

    def generate_padded_batch(prompts: list[list[int]], calls: list[Request]) -> int:
        width = max(map(len, prompts))
        ids = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
        caps = ids.new_tensor([call.max_tokens for call in calls])
        output = model.generate(
            ids.clamp(min=0),
            attention_mask=ids >= 0,
            max_new_tokens=int(caps.max()),
            stopping_criteria=[lambda tokens, *_, **__: tokens.shape[1] - width >= caps],
            pad_token_id=eos_id,
            **{"do_sample": True, "temperature": calls[0].temperature, "top_k": TOP_K, "top_p": 1.0},
        )
        return int((output[:, width:] != eos_id).sum())

    torch.manual_seed(0)
    size = options.batch
    yield lambda prompts, calls: sum(
        generate_padded_batch(prompts[start : start + size], calls[start : start + size])
        for start in range(0, len(calls), size)
    )


@contextmanager
def open_generate_batch(options: argparse.Namespace) -> Iterator[Engine]:
    """transformers' continuous batching, through `generate_batch`'s manager, so that each row has its cap."""
    from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

    from arena.models.llm.decoding import TOP_K
    from arena.models.neural import load_model, select_device, select_fast_dtype

    device = select_device()
    model = load_model(options.model, AutoModelForCausalLM, dtype=select_fast_dtype(device)).to(device)
    batching = ContinuousBatchingConfig(
        page_size=32, max_batch_tokens=256, max_requests_per_batch=options.batch, max_memory_percent=0.1
    )

    def generate_replies(prompts: list[list[int]], calls: list[Request]) -> int:
        eos_id = model.generation_config.eos_token_id
        sampling = GenerationConfig(
            do_sample=True, temperature=calls[0].temperature, top_k=TOP_K, eos_token_id=eos_id
        )
        with model.continuous_batching_context_manager(
            sampling, continuous_batching_config=batching
        ) as manager:
            for prompt, call in zip(prompts, calls, strict=True):
                manager.add_request(prompt, max_new_tokens=call.max_tokens)
            return sum(len(manager.get_result(timeout=3600).generated_tokens) for _ in prompts)

    yield generate_replies


@contextmanager
def open_llama_cpp(options: argparse.Namespace) -> Iterator[Engine]:
    """Its server on loopback, with continuous batching and prompt caching."""
    import torch

    from arena.models.llm.decoding import TOP_K

    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    url, slots = f"http://127.0.0.1:{port}", options.batch
    flags = (
        f"--host 127.0.0.1 --port {port} --offline -t {torch.get_num_threads()} -np {slots} -c {768 * slots}"
    )

    def request_completion(prompt: list[int], call: Request) -> int:
        sampling = {"temperature": call.temperature, "top_k": TOP_K, "samplers": ["top_k", "temperature"]}
        body = {"prompt": prompt, "n_predict": call.max_tokens, "seed": call.seed, **sampling}
        response = requests.post(f"{url}/completion", json=body, timeout=3600).json()
        return int(response["tokens_predicted"] - (response["stop_type"] == "eos"))

    command = ["llama-server", "-m", options.gguf, *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server, ThreadPoolExecutor(slots) as pool:
        try:
            while server.poll() is None:
                time.sleep(0.2)
                with suppress(requests.ConnectionError):
                    if requests.get(f"{url}/health", timeout=60).ok:
                        break
            yield lambda prompts, calls: sum(pool.map(request_completion, prompts, calls))
        finally:
            server.terminate()


ENGINES = {
    "arena": open_arena,
    "transformers": open_transformers,
    "generate_batch": open_generate_batch,
    "llama.cpp": open_llama_cpp,
}


def get_cpu_seconds() -> float:
    current_process = psutil.Process()
    return float(
        sum(sum(process.cpu_times()[:2]) for process in (current_process, *current_process.children()))
    )


def time_local(options: argparse.Namespace) -> None:
    """Loading the model is not timed. The engines sample differently, so compare the time for a token."""
    from transformers import AutoTokenizer

    from arena.models.neural import load_model

    corpus, method = load_corpus("starter"), METHODS["paraphrase"]
    texts = sorted(corpus.text[corpus.label == "human"].sample(options.texts, random_state=0), key=len)
    calls = [
        Request(method.prompts[0].replace("{text}", text), compute_max_tokens(text), method.temperature, seed)
        for seed, text in enumerate(text for text in reversed(texts) for _ in range(options.drafts))
    ]
    chats = [[{"role": "user", "content": call.prompt}] for call in calls]
    tokenizer = load_model(options.model, AutoTokenizer)
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    for name in options.engines or [name for name in ENGINES if options.gguf or name != "llama.cpp"]:
        with ENGINES[name](options) as generate_replies:
            started, cpu = time.perf_counter(), get_cpu_seconds()
            tokens = generate_replies(prompts, calls)
            seconds, cpu = time.perf_counter() - started, get_cpu_seconds() - cpu
        ms_per_token = 1000 * cpu / tokens
        print(f"{name}: {tokens:,} tokens in {seconds:.1f} s, {ms_per_token:.2f} ms of CPU a token")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    modes = parser.add_subparsers(required=True)
    (mode := modes.add_parser("remote")).set_defaults(run=time_remote)
    mode.add_argument("--texts", type=int, default=2000)
    mode.add_argument("--concurrency", type=int, default=32)
    mode.add_argument("--latency", type=float, default=0.2)
    (mode := modes.add_parser("local")).set_defaults(run=time_local)
    mode.add_argument("engines", nargs="*", help=", ".join(ENGINES))
    mode.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    mode.add_argument("--gguf")
    mode.add_argument("--texts", type=int, default=256)
    mode.add_argument("--drafts", type=int, default=1, help="rewrites of each text")
    mode.add_argument("--batch", type=int, default=16, help="the baselines' batch size")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
