import json
import threading
from contextlib import contextmanager

import pytest
from servers import Raw
from support import remove_ai_words

import arena
from arena import ArenaError, Spec
from arena.core.context import use_context
from arena.core.errors import Halt
from arena.core.meter import Meter
from arena.core.players.registry import build
from arena.models.llm import Reply, Request, load_llm


def read_requests(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def format_row(request, text=None, status_code=200):
    """Return the output line that `vllm run-batch` writes for `request`."""
    text = text or request["body"]["messages"][-1]["content"].upper()
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    response = {"status_code": status_code, "body": {"choices": [choice]} if status_code == 200 else None}
    error = None if status_code == 200 else {"message": "Too long"}
    return json.dumps({"custom_id": request["custom_id"], "response": response, "error": error}) + "\n"


def get_response_path(request_path):
    return request_path.with_name(request_path.name.replace("requests", "responses"))


@contextmanager
def serve_directory(directory):
    """Answer each request file in `directory` with a rewrite of each prompt's last line."""
    stop = threading.Event()

    def answer_files():
        while not stop.wait(0.02):
            for path in directory.glob("*.requests.jsonl"):
                if not get_response_path(path).exists():
                    rows = [
                        format_row(
                            row, remove_ai_words(row["body"]["messages"][-1]["content"].splitlines()[-1])
                        )
                        for row in read_requests(path)
                    ]
                    get_response_path(path).write_text("".join(reversed(rows)))

    threading.Thread(target=answer_files, daemon=True).start()
    try:
        yield f"batch:{directory}?model=org/writer&timeout=60"
    finally:
        stop.set()


def generate_replies(directory, prompts):
    return load_llm(f"batch:{directory}?model=m&timeout=0.01").generate([Request(p, 50) for p in prompts])


def test_a_partial_response_file_is_awaited_and_no_request_is_written_twice(tmp_path):
    with pytest.raises(Halt, match="pending: 3"):
        generate_replies(tmp_path, "abc")
    [path] = tmp_path.glob("*.requests.jsonl")
    requests = read_requests(path)
    assert {(row["method"], row["url"], row["body"]["model"]) for row in requests} == {
        ("POST", "/v1/chat/completions", "m")
    }
    content = "".join(map(format_row, requests))
    get_response_path(path).write_text(content[:-20])
    with pytest.raises(Halt, match=requests[-1]["custom_id"]):
        generate_replies(tmp_path, "abc")
    get_response_path(path).write_text(content)
    assert generate_replies(tmp_path, "cb") == [Reply("C"), Reply("B")]
    assert list(tmp_path.glob("*.requests.jsonl")) == [path]
    with pytest.raises(Halt, match="pending: 1"):
        generate_replies(tmp_path, "abcd")
    assert sorted(len(read_requests(path)) for path in tmp_path.glob("*.requests.jsonl")) == [1, 3]


def test_failed_rows_are_reported_and_can_be_replaced(tmp_path, caplog):
    with pytest.raises(Halt):
        generate_replies(tmp_path, "abc")
    [path] = tmp_path.glob("*.requests.jsonl")
    requests = sorted(read_requests(path), key=lambda row: row["body"]["messages"][0]["content"])
    get_response_path(path).write_text("".join(format_row(row, status_code=404) for row in requests))
    with pytest.raises(Halt, match="3 of 3 rows failed"):
        generate_replies(tmp_path, "abc")
    get_response_path(path).write_text(
        "".join(map(format_row, requests, "xyz", (200, 400, 500), strict=True))
    )
    answered, rejected, lost = generate_replies(tmp_path, "abc")
    assert (answered.text, lost.failure) == ("x", "outage")
    assert "Too long" in rejected.failure
    assert "2 of 3 rows failed" in caplog.text


@pytest.mark.parametrize("name", ["batch:directory", "openai:a?model=b", "batch:a@http://localhost?model=b"])
def test_only_a_batch_directory_takes_a_model_option(name):
    with pytest.raises(ArenaError, match=r"\?model=NAME"):
        load_llm(name)


def test_mirroring_writes_one_request_file_for_each_step(corpus, tmp_path):
    with serve_directory(tmp_path / "batches") as llm, pytest.raises(Halt, match="no mirror"):
        arena.mirror(corpus, tmp_path / "out.jsonl", llm, limit=100)  # the replies are near copies
    assert [len(read_requests(path)) for path in tmp_path.glob("batches/*.requests.jsonl")] == [100] * 3


def test_a_game_sends_the_system_message_in_few_request_files(play, tmp_path):
    with serve_directory(tmp_path / "batches") as llm:
        humanizer = {"name": "prompt", "llm": llm, "prompts": [{"system": "Be plain.", "user": "{text}"}]}
        play(detectors=["supervised", "pu"], evader=Spec("fixed", humanizer=humanizer))
    files = [read_requests(path) for path in tmp_path.glob("batches/*.requests.jsonl")]
    assert 1 <= len(files) <= 3
    assert {row["body"]["messages"][0]["content"] for rows in files for row in rows} == {"Be plain."}


def test_a_game_shows_the_awaited_file_and_resumes_from_another_directory(
    cli, corpus_file, tmp_path, monkeypatch
):
    humanizer = {"name": "prompt", "llm": "batch:jobs?model=m&timeout=0.5"}
    options = ["--corpus", corpus_file, "--detector", "supervised", "--evader", "fixed", "--out", "run-0"]
    status, stdout, _ = cli("play", *options, "--set", f"evader.humanizer={json.dumps(humanizer)}")
    [path] = tmp_path.glob("jobs/*.requests.jsonl")
    assert status == 1
    assert str(get_response_path(path)) in stdout
    monkeypatch.chdir(tmp_path / "run-0")
    with pytest.raises(Halt, match="waiting"):
        arena.resume(tmp_path / "run-0", trust=True)
    assert len(list(tmp_path.rglob("*.requests.jsonl"))) == 1


@pytest.mark.usefixtures("sandbox")
def test_a_strategy_sends_its_system_message(tmp_path):
    code = "def rewrite(text, llm):\n    return llm(text, system='Be plain.')"
    with serve_directory(tmp_path) as llm:
        assert build("humanizer", Spec("strategy", code=code, llm=llm)).rewrite_all(["a", "b"]) == ["a", "b"]
    rows = [row for path in tmp_path.glob("*.requests.jsonl") for row in read_requests(path)]
    assert [row["body"]["messages"][0] for row in rows] == [{"role": "system", "content": "Be plain."}] * 2


@pytest.fixture(params=["anthropic", "openai"])
def call_batch_api(request, provider, tmp_path):
    """Return a function that calls the Batch API as a resumed run, and returns the replies and meter."""

    def call_batch_api(prompts, usd=1000, stop=None):
        llm = load_llm(f"{request.param}:model?price=4/20&batch=true")
        with use_context(meter=(meter := Meter(usd=usd, ledger=tmp_path / "ledger"))):
            return llm.generate([Request(prompt, 50, system="Be brief.") for prompt in prompts], stop), meter

    return call_batch_api


def test_the_batch_api_costs_half_and_joins_rows_by_custom_id(call_batch_api, provider):
    error = Raw(400, {"type": "error", "error": {"type": "invalid_request_error", "message": "Too long"}})
    provider.answer = lambda prompt: error if prompt == "c" else prompt.upper()
    (*replies, rejected), meter = call_batch_api("aébc")
    assert replies == [Reply("A"), Reply("É"), Reply("B")]
    assert "Too long" in rejected.failure
    assert meter.spent.usd == pytest.approx(provider.compute_bill(4, 20) / 2)
    assert call_batch_api("ab")[0] == [Reply("A"), Reply("B")]
    assert len(provider.batches) == 1


def test_an_interrupted_batch_is_collected_and_paid_for_once(call_batch_api, provider):
    provider.batches_finish, stop = False, threading.Event()
    provider.drops_response = lambda path: bool(provider.batches) and path.startswith("GET") and stop.set()
    replies, meter = call_batch_api("ab", stop=stop)
    assert replies == [Reply(failure="outage")] * 2
    assert meter.spent.usd > 0.08  # the maximum cost
    provider.batches_finish = True
    replies, meter = call_batch_api("ba", usd=0.09)
    assert (replies, len(provider.batches)) == ([Reply("b"), Reply("a")], 1)
    assert meter.spent.usd == pytest.approx(provider.compute_bill(4, 20) / 2)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_batch_whose_id_was_lost_is_found_again(call_batch_api, provider, monkeypatch, is_killed):
    call_batch_api("xy")
    provider.drops_response = lambda path: path.startswith("POST") and path.endswith("batches")
    if is_killed:
        with monkeypatch.context() as patch, pytest.raises(Halt):
            patch.setattr("arena.models.llm.batch_api._RETRIES", 0)
            call_batch_api("ab")
    replies, meter = call_batch_api("ab")
    assert (replies, len(provider.batches)) == ([Reply("a"), Reply("b")], 2)
    assert meter.spent.usd == pytest.approx(provider.compute_bill(4, 20) / 2)


def test_batches_are_split_to_fit_the_cap(call_batch_api, provider):
    with pytest.raises(Halt, match=r"budget\.usd"):
        call_batch_api("abcdef", usd=0.01)
    assert call_batch_api("abcdef", usd=0.1)[0] == list(map(Reply, "abcdef"))
    assert len(provider.batches) == 3


def test_a_batch_cut_off_while_reasoning_is_repeated_with_a_higher_limit(call_batch_api, provider):
    provider.thinking_tokens = 9000
    replies, meter = call_batch_api("ab")
    assert (replies, len(provider.batches)) == ([Reply("a"), Reply("b")], 2)
    assert meter.spent.usd == pytest.approx(provider.compute_bill(4, 20) / 2)
