import json
import re
import shutil
from pathlib import Path
from random import Random

import pytest
from servers import Answer, ChatServer, Raw
from support import ROOT, get_outcomes, get_player_path, read_events, remove_ai_words

import arena
from arena import ArenaError, Move, Spec
from arena.core.context import use_context
from arena.core.errors import Halt
from arena.core.failures import FailureLog
from arena.core.meter import Cost, Meter
from arena.core.players.evader import Workload
from arena.core.players.registry import build
from arena.models.llm import Reply, Request, load_llm
from arena.models.llm.name import parse_llm_name
from arena.models.llm.protocols import price_usage

for_each_backend = pytest.mark.parametrize("backend", ["anthropic", "openai"])
RETRY_NOW = {"retry-after": "0"}
UPSTREAM_ERROR = Raw(200, {"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]})
USAGE_LIMIT = Raw(400, {"error": {"message": "You have reached your specified API usage limits."}})


def generate_replies(name, *prompts):
    return load_llm(name).generate([Request(prompt, 50) for prompt in prompts])


def make_prompts(count):
    return [f"prompt {index}" for index in range(count)]


@for_each_backend
def test_requests_are_concurrent_ordered_and_deduplicated(server, backend):
    server.latency, name = 0.05, server.name(backend=backend, options="concurrency=5")
    for _ in range(2):
        assert generate_replies(name, *make_prompts(20) * 2) == [
            Reply(prompt) for prompt in make_prompts(20) * 2
        ]
    assert len(server.requests) == 20
    assert 2 <= server.peak <= 5


@for_each_backend
@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        (Answer(None), "empty"),
        (Answer(" \n"), "empty"),
        (Answer("Half a", finished=False), "cut off"),
        (Answer(None, finished=False), "cut off while reasoning"),
        (Answer("<think>Hmm", finished=False), "cut off while reasoning"),
        (Answer("Half a", finished=False, reasoning="Hmm."), "cut off while reasoning"),
        (Answer("No.", refused=True), "refused"),
        (Answer(None, reasoning="Hmm."), "all reasoning"),
        (Answer("<think>Hmm."), "all reasoning"),
        (Answer("<think>Hmm.</think>"), "all reasoning"),
    ],
)
def test_an_unusable_reply_is_a_failure_and_is_not_cached(server, backend, answer, failure):
    server.answer = lambda prompt: answer
    assert generate_replies(server.name(backend=backend), "Hi") == [Reply(failure=failure)]
    server.answer = lambda prompt: "Sorry, fine."
    assert generate_replies(server.name(backend=backend), "Hi") == [Reply("Sorry, fine.")]


@pytest.mark.parametrize(
    "text",
    ["<think>a</think>\nYes.", "a</think>Yes.", "<reasoning>a</reasoning>Yes.",
     "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>"],
)  # fmt: skip
def test_reasoning_is_stripped_from_the_answer(server, text):
    assert generate_replies(server.name(), text) == [Reply("Yes.")]


@for_each_backend
@pytest.mark.parametrize(
    "fault",
    [
        Raw(429, {}, RETRY_NOW),
        Raw(503, {}, RETRY_NOW),
        Raw(0),
        Raw(200, "<html>"),
        Raw(200, {"error": {}}),
        UPSTREAM_ERROR,
    ],
    ids=str,
)
def test_a_transient_error_is_retried_and_a_persistent_one_is_an_outage(server, backend, fault):
    server.answer = lambda prompt: fault if len(server.requests) == 1 else "Fine."
    assert generate_replies(server.name(backend=backend), "Hi") == [Reply("Fine.")]
    server.answer = lambda prompt: fault
    name = server.name(backend=backend, options="retries=0")
    assert generate_replies(name, "Ho") == [Reply(failure="outage")]
    with pytest.raises(Halt, match="8 calls in a row"):
        generate_replies(name, *make_prompts(100))
    assert len(server.requests) < 60


@for_each_backend
@pytest.mark.parametrize(
    ("status", "code"),
    [(401, ""), (402, ""), (429, "insufficient_quota"), (429, "enforced_spend_limit_reached")],
)
def test_a_bad_key_or_no_credit_stops_at_once_and_never_shows_the_key(provider, backend, status, code):
    error = {"message": f"Key sk-secret-{backend}", "code": code}
    provider.answer = lambda prompt: Raw(status, {"error": error})
    with use_context(meter=(meter := Meter(tokens=10_000))), pytest.raises(Halt, match=str(status)) as halt:
        generate_replies(f"{backend}:model?concurrency=1", *make_prompts(5))
    assert "sk-secret" not in str(halt.value)
    assert (len(provider.requests), meter.spent) == (1, Cost())


@pytest.mark.parametrize("status", [400, 403])  # OpenRouter answers 403 to a flagged input
def test_a_rejected_prompt_fails_alone_unless_all_are_rejected(server, status):
    server.answer = lambda prompt: (
        Raw(status, {"error": {"message": "Too long"}}) if "prompt" in prompt else "OK."
    )
    assert all("Too long" in reply.failure for reply in generate_replies(server.name(), *make_prompts(20)))
    server.answer = lambda prompt: Raw(status, {"error": {"message": "Unknown parameter"}})
    with pytest.raises(Halt, match=r"rejects every request.*Unknown parameter"):
        generate_replies(server.name("other"), "Hi")


def test_a_usage_limit_reached_mid_game_stops_it_and_the_resumed_game_rewrites_every_text(
    play, server, tmp_path
):
    server.answer = lambda prompt: (
        USAGE_LIMIT if len(server.requests) > 20 else remove_ai_words(prompt.splitlines()[-1])
    )
    with pytest.raises(Halt, match="usage limits"):
        play(
            detectors=["supervised"], evader=Spec("fixed", humanizer={"name": "prompt", "llm": server.name()})
        )
    server.answer = lambda prompt: remove_ai_words(prompt.splitlines()[-1])
    arena.resume(tmp_path / "run-0", trust=True)
    assert not get_outcomes(tmp_path / "run-0")[-1].rewrites.failures


def test_a_prompt_is_not_blamed_while_the_service_is_down(server):
    server.answer = lambda prompt: USAGE_LIMIT if prompt == "Hi" else Raw(503, {}, RETRY_NOW)
    assert generate_replies(server.name(), "Hi") == [Reply(failure="outage")]


@pytest.mark.parametrize(
    "refusal",
    [
        Raw(
            400,
            [
                {
                    "error": {
                        "message": 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
                    }
                }
            ],
        ),
        Raw(422, {"message": {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}}),
    ],
    ids=["Gemini", "Mistral"],
)
def test_a_server_that_refuses_the_seed_is_asked_without_it(server, refusal):
    server.answer = lambda prompt: refusal if "seed" in server.requests[-1]["body"] else prompt
    assert generate_replies(server.name(options="concurrency=1&retries=0"), "a", "b") == [
        Reply("a"),
        Reply("b"),
    ]
    assert ["seed" in request["body"] for request in server.requests] == [True, False, False]


def test_a_reasoning_model_with_no_allowance_halts_early_and_logs_no_failure(server, tmp_path):
    name = server.name(options="concurrency=1&reasoning_tokens=0")
    generate_replies(name, "One answer first, as a researcher's with its higher cap.")
    server.answer = lambda prompt: Answer(None, finished=False)
    with use_context(failures=FailureLog(tmp_path / "failures.jsonl")):
        with pytest.raises(Halt, match="reasoning_tokens"):
            generate_replies(name, *make_prompts(100))
        assert len(server.requests) == 9
        server.answer = lambda prompt: "Fine."
        assert generate_replies(name, *make_prompts(8)) == [Reply("Fine.")] * 8


def test_hard_prompts_do_not_stop_a_reasoning_model_whose_allowance_was_sufficient(server):
    generate_replies(name := server.name(options="reasoning_tokens=500"), "Easy.")
    server.answer = lambda prompt: Answer(None, finished=False)
    assert generate_replies(name, *make_prompts(20)) == [Reply(failure="cut off while reasoning")] * 20


def test_a_run_does_not_pay_again_for_a_failed_reply(server, tmp_path):
    server.answer = lambda prompt: Answer("Half", finished=False)
    for _ in range(2):
        with use_context(failures=FailureLog(tmp_path / "failures.jsonl")):
            assert generate_replies(server.name(), "Hi \ud83d") == [Reply(failure="cut off")]
    assert len(server.requests) == 1


def test_a_judge_that_gives_no_scores_stops_the_game_early(play, server):
    server.answer = lambda prompt: Answer(None, finished=False)
    with pytest.raises(Halt, match="reasoning_tokens"):
        play(
            {
                "gate.judge": server.name(options="reasoning_tokens=0"),
                "evader.humanizer": get_player_path("Tag"),
            },
            evader="fixed",
        )
    assert len(server.requests) <= 16


def test_providers_get_only_what_the_user_set(provider):
    with use_context(meter=Meter(tokens=10_000)):
        for name in (
            "openai:a",
            "anthropic:b",
            "openai:c?effort=low&reasoning_tokens=100",
            "anthropic:d?effort=low",
        ):
            generate_replies(name, "Hi")
        generate_replies(provider.name("e"), "Hi")
    assert [{k: v for k, v in r["body"].items() if k != "messages"} for r in provider.requests] == [
        {"model": "a", "max_completion_tokens": 4146},
        {"model": "b", "max_tokens": 4146},
        {"model": "c", "max_completion_tokens": 150, "reasoning_effort": "low"},
        {"model": "d", "max_tokens": 4146, "output_config": {"effort": "low"}},
        {"model": "e", "max_tokens": 50, "temperature": 0.7, "seed": 0},
    ]


@for_each_backend
def test_a_providers_key_goes_to_no_other_server(provider, backend, monkeypatch):
    monkeypatch.setenv(f"{backend.upper()}_CUSTOM_HEADERS", "X-Gateway: sk-secret-gateway")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-secret")
    monkeypatch.setenv("MY_KEY", "mine")
    with ChatServer() as other, use_context(meter=Meter(tokens=10_000)):
        generate_replies(other.name(backend=backend), "Hi")
        generate_replies(other.name(backend=backend, options="key_env=MY_KEY"), "Ho")
        with pytest.raises(ArenaError, match="never sent"):
            generate_replies(other.name(backend=backend, options="key_env=OPENAI_API_KEY"), "Hi")
        provider.answer = lambda prompt: Raw(307, {}, {"location": f"{other.url}/v1/messages"})
        with pytest.raises(Halt, match="307"):
            generate_replies(f"{backend}:model", "Hi")
    assert "secret" not in json.dumps(other.requests)
    assert [request["headers"].get("authorization") for request in other.requests] == [None, "Bearer mine"]
    assert f"sk-secret-{backend}" in json.dumps(provider.requests)


@pytest.mark.parametrize("cap", [0, 0.01, 0.03])
def test_concurrent_calls_never_exceed_the_cap(provider, cap):
    provider.latency = 0.01
    with use_context(meter=(meter := Meter(usd=cap))), pytest.raises(Halt, match=r"budget\.usd"):
        generate_replies("openai:model?price=50/50&reasoning_tokens=0", *make_prompts(500))
    assert meter.spent.usd == pytest.approx(provider.tokens * 50e-6)
    assert cap - 0.01 < meter.spent.usd <= cap  # one call's maximum cost is $0.0095


def test_a_call_interrupted_by_a_crash_still_counts(tmp_path):
    charge = Meter(usd=1, ledger=tmp_path / "ledger").charge("service", Cost(0.6, 10), "usd")
    charge.__enter__()
    assert Meter(usd=1, ledger=tmp_path / "ledger").spent == Cost(0.6, 10)


@pytest.mark.parametrize(
    ("llm", "message"),
    [
        (
            "openai:model?price=1/4",
            r"set budget\.usd\. If every budget is used up, "
            r"this costs about \$0\.\d\d on.* makes up to \d+ calls",
        ),
        ("anthropic:model", r"no known price, so it needs a cap: set budget\.tokens\. .* [\d,]+ tokens"),
        ("openai:model?prize=1/4", "Did you mean 'price'"),
        ("openai:model@http://me:password@127.0.0.1:1", "Keep credentials out"),
        ("openai:model@http://127.0.0.1:1?key_env=UNSET_KEY", "needs the environment variable UNSET_KEY"),
    ],
)
def test_a_game_that_could_cost_money_is_refused_before_it_starts(play, provider, tmp_path, llm, message):
    with pytest.raises(ArenaError, match=message):
        play(evader=Spec("fixed", humanizer={"name": "prompt", "llm": llm}))
    assert not provider.requests
    assert not list(tmp_path.iterdir())


def test_mirroring_needs_a_cap_too(provider, corpus, tmp_path):
    with pytest.raises(ArenaError, match=r"budget\.tokens"):
        arena.mirror(corpus, tmp_path / "out.jsonl", "openai:model")
    assert not provider.requests


def test_a_game_stops_at_its_cap_and_resumes_without_paying_twice(
    provider, cli, corpus_file, tmp_path, monkeypatch
):
    provider.answer = lambda prompt: remove_ai_words(prompt.splitlines()[-1])
    humanizer = json.dumps({"name": "prompt", "llm": "anthropic:model?price=10/10&reasoning_tokens=0"})
    game = ["play", "--corpus", corpus_file, "--rounds", 1, "--detector", "pu", "--evader", "fixed"]
    game += ["--set", f"evader.humanizer={humanizer}", "--set", "resamples=50"]
    run = tmp_path / "capped"
    status, stdout, stderr = cli(*game, "--set", "budget.usd=0.04", "--out", run)
    assert (status, stderr.count("\n")) == (1, 1)
    assert "this costs about $" in stdout
    assert f"arena resume {run}" in stderr
    assert 0 < provider.tokens * 1e-5 <= 0.04

    with pytest.raises(ArenaError, match="--trust"):
        arena.resume(run)
    with pytest.raises(Halt):
        arena.resume(run, trust=True)
    with pytest.raises(ArenaError, match="Unknown setting 'seed'"):
        arena.resume(run, trust=True, settings={"seed": 1})
    arena.resume(run, trust=True, settings={"budget.usd": 1})
    assert len(provider.prompts) == len(set(provider.prompts))
    assert read_events(run, "spent")[-1]["usd"] == pytest.approx(provider.tokens * 1e-5)
    assert not any(b"sk-secret" in path.read_bytes() for path in run.rglob("*") if path.is_file())

    monkeypatch.setenv("ARENA_CACHE", str(tmp_path / "another"))
    cli(*game, "--set", "budget.usd=1", "--out", tmp_path / "whole")
    assert (run / "results.csv").read_bytes() == (tmp_path / "whole/results.csv").read_bytes()


def test_the_judge_gates_rewrites_and_its_scores_are_regressed_on_the_detectors(play, server):
    def judge_rewrite(prompt):
        rewrite = prompt.split("<rewrite>")[1]
        if "porta" in rewrite:
            return "I would say 3 or 4."
        return (
            "0.9 out of 1" if "How free" in prompt else f"Score: {max(0, 1 - rewrite.count('utilize') / 4)}"
        )

    server.answer = judge_rewrite
    runs = {
        mode: Path(
            play(
                {"gate.judge": server.name(), "gate.mode": mode, "evader.humanizer": get_player_path("Tag")},
                detectors=["supervised"],
                evader="fixed",
            ).attrs["run"]
        )
        for mode in ("enforce", "report")
    }
    failures = get_outcomes(runs["enforce"])[-1].rewrites.failures
    assert set(failures) == {"omits content", "unjudged"}
    lines = (runs["report"] / "fidelity.csv").read_text().splitlines()
    assert lines[0] == "seed,round,detector,evader,measure,n,mean,slope,low,high,r"
    assert lines[1].startswith(f"0,1,supervised,fixed,no_invention,{72 - failures['unjudged']},0.9,")


def test_a_server_written_without_its_scheme_is_not_taken_for_the_provider(provider):
    with pytest.raises(ArenaError, match="must start with http"):
        generate_replies("openai:llama3@localhost:11434/v1", "Private.")
    for model in ("model@20250101", "qwen2.5@q4_k_m", "workers/@cf/meta/llama"):
        assert parse_llm_name(f"openai:{model}").model == model


def test_a_replay_forecasts_every_service_of_its_moves(provider, tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/run-format-1", tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["scenario"]["rounds"] = 2
    (run / "run.json").write_text(json.dumps(manifest))
    (run / "lanes/pu/round-2").mkdir()
    for index, llm, prompts in ((1, provider.name(), 3), (2, "openai:expensive?price=10/10", 1)):
        move = Move.of(Spec("prompt", llm=llm, prompts=["{text}"] * prompts))
        (run / f"lanes/pu/round-{index}/move.json").write_text(move.model_dump_json())
    replay = build("evader", Spec("replay", run=str(run / "lanes/pu"), trust=True))
    assert {forecast.cap for forecast in replay.forecast(Workload(1, 100, 100))} == {None, "usd"}


@for_each_backend
def test_a_system_message_is_sent_and_is_part_of_the_cache_key(server, backend):
    llm = load_llm(server.name(backend=backend, options="concurrency=1"))
    llm.generate([Request("Hi", 50), Request("Hi", 50, system="Be brief.")])
    plain_body, body = (request["body"] for request in server.requests)
    assert "system" not in json.dumps(plain_body)
    assert body.get("system", body["messages"][0]["content"]) == "Be brief."
    assert Request("Hi", 50).cache_key == ["Hi", 50, 0.7, 0]  # as in existing caches


@for_each_backend
@pytest.mark.parametrize(("thinking_tokens", "request_count"), [(3000, 5), (9000, 6)])
def test_the_defaults_work_with_a_model_that_thinks(provider, backend, thinking_tokens, request_count):
    provider.thinking_tokens = thinking_tokens
    with use_context(meter=(meter := Meter(usd=5))):
        replies = generate_replies(f"{backend}:model?price=3/15&concurrency=1", *make_prompts(5))
    assert replies == [Reply(prompt) for prompt in make_prompts(5)]
    assert len(provider.requests) == request_count
    assert meter.spent.usd == pytest.approx(provider.compute_bill(3, 15))


def test_a_server_gets_a_reasoning_allowance_only_if_it_needs_one(server):
    generate_replies(name := server.name(), "a")
    server.thinking_tokens = 500
    assert generate_replies(name, "b") == [Reply("b")]
    assert [request["body"]["max_tokens"] for request in server.requests] == [50, 50, 4146]


ANTHROPIC_USAGE = {
    "input_tokens": 100,
    "cache_read_input_tokens": 1000,
    "cache_creation_input_tokens": 30,
    "cache_creation": {"ephemeral_5m_input_tokens": 20, "ephemeral_1h_input_tokens": 10},
    "output_tokens": 7,
}
OPENAI_USAGE = {
    "input_tokens": 1130,
    "input_tokens_details": {
        "cached_tokens": 1000,
        "cache_write_tokens": 30,
        "cache_write_tokens_details": {"ttl_30m_tokens": 20, "ttl_12h_tokens": 10},
    },
    "output_tokens": 7,
}


@pytest.mark.parametrize(
    ("name", "usage", "expected_microdollars"),
    [
        ("anthropic:m?price=1/5", ANTHROPIC_USAGE, 100 + 100 + 25 + 20 + 35),
        ("anthropic:m?price=1/5/0.025", ANTHROPIC_USAGE, 100 + 25 + 25 + 20 + 35),
        ("anthropic:m?price=1/5&batch=true", ANTHROPIC_USAGE, 280 / 2),
        ("openai:m?price=1/5", OPENAI_USAGE, 100 + 100 + 25 + 25 + 35),
        ("openai:m@http://localhost?price=1/5", OPENAI_USAGE, 100 + 1000 + 25 + 25 + 35),
    ],
)
def test_cache_reads_and_writes_are_priced_separately(name, usage, expected_microdollars):
    cost = sum(price_usage(parse_llm_name(name), usage), Cost())
    assert (cost.usd * 1e6, cost.tokens) == (pytest.approx(expected_microdollars), 1137)


def test_a_rate_limit_lowers_the_concurrency_and_halts_only_after_the_timeout(server):
    server.answer = lambda prompt: Raw(429, {}, RETRY_NOW)
    with pytest.raises(Halt, match="rate limit"):
        generate_replies(name := server.name(options="timeout=1"), *make_prompts(100))
    server.answer, server.latency, server.peak = lambda prompt: prompt, 0.02, 0
    assert generate_replies(name, *make_prompts(16)) == [Reply(prompt) for prompt in make_prompts(16)]
    assert 1 < server.peak < 8


def test_a_lost_reply_is_estimated_but_its_maximum_cost_counts_against_the_cap(provider, tmp_path):
    provider.drops_response = lambda path: len(provider.requests) == 1
    with use_context(meter=Meter(tokens=10_000, ledger=tmp_path / "ledger")):
        assert generate_replies("openai:model", "one two") == [Reply("one two")]
    resumed_meter = Meter(tokens=10_000, ledger=tmp_path / "ledger")
    assert resumed_meter.spent.tokens == provider.tokens == 8
    assert resumed_meter.find_exceeded_cap(Cost(tokens=6000)) == "tokens"


def test_a_game_of_2000_calls_with_a_quota_cached_tokens_and_lost_replies_matches_the_bill(
    play, provider, tmp_path, monkeypatch
):
    monkeypatch.setattr("arena.models.retry._compute_backoff", lambda state: 0.01)
    random = Random(0)
    provider.quota, provider.quota_window = 50, 0.25  # a scaled minute
    provider.drops_response = lambda path: random.random() < 0.02
    provider.answer = remove_ai_words
    steps = [
        {"system": f"Step {index}. " + "Use plain words. " * 50, "user": "{text}"} for index in range(16)
    ]
    humanizer = {"name": "prompt", "llm": "anthropic:model?price=3/15&concurrency=64", "prompts": steps}
    play({"budget.usd": 20}, detectors=["pu"], evader=Spec("fixed", humanizer=humanizer))
    run = tmp_path / "run-0"
    meter = Meter(ledger=run / "spend.jsonl")
    assert len(provider.requests) - provider.rate_limit_count > 2000
    assert provider.rate_limit_count and meter.margin.usd
    assert not get_outcomes(run)[-1].rewrites.failures
    assert read_events(run, "spent")[-1]["usd"] == pytest.approx(provider.compute_bill(3, 15), rel=0.01)


def test_a_free_game_states_its_call_count_before_the_first_call(play, server):
    estimates = []

    def record_estimate(event):
        if event.get("estimate") and not server.requests:
            estimates.append(event["estimate"])

    humanizer = {"name": "prompt", "llm": server.name(), "prompts": ["{text}"]}
    play(detectors=["pu"], evader=Spec("fixed", humanizer=humanizer), on_event=record_estimate)
    stated_count = int(re.search(r"(\d+) calls", estimates[0])[1])
    assert len(server.requests) <= stated_count <= 2 * len(server.requests)
