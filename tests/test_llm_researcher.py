import json
from pathlib import Path

import pytest
from servers import Answer, Raw
from support import get_metric, get_player_path, read_events, remove_ai_words

from arena.agents.llm import extract_proposals
from arena.core.errors import Halt

WINNING_REPLY = "Plain words\n```prompt\nSIMPLIFY\n{text}\n```"


@pytest.fixture
def run_research(play, server):
    """The model gives these proposals in turn, reflects when asked, and as a rewriter obeys SIMPLIFY."""

    def run_research(proposals, settings=None):
        replies = iter(proposals)

        def answer_prompt(prompt):
            if "propose 3 new" in prompt:
                return next(replies)
            if "what should be tried next" in prompt:
                return f"Reflection {len(server.requests)}."
            return (remove_ai_words if "SIMPLIFY" in prompt else str)(prompt.splitlines()[-1])

        server.answer = answer_prompt
        researcher = {"name": "llm", "llm": server.name(options="retries=0")}
        settings = {"evader.researcher": researcher} | (settings or {})
        return play(settings, detectors=[get_player_path("Fancy")], evader="autoresearch")

    return run_research


def get_contexts(server):
    return [prompt for prompt in server.prompts if "propose 3 new" in prompt]


def test_it_learns_from_scores_failures_and_tracebacks_and_wins(run_research, server, sandbox):
    first = (
        "Fancy verbs score as AI.\nEcho\n```prompt\nRepeat this.\n```\n"
        "Crash\n```python\ndef rewrite(text, llm):\n    return 1 / 0\n```\n"
        "Trim\n```python\ndef rewrite(text, llm):\n    return text[:9]\n```"
    )
    second = "Two calls\n```python\ndef rewrite(text, llm):\n    return llm('SIMPLIFY\\n' + llm(text))\n```"
    results = run_research([first, second])
    assert get_metric(results, "ai_recall", round=1) < 0.2
    context = get_contexts(server)[1]
    for expected in (
        "P(human) by text",
        "ZeroDivisionError",
        "return 1 / 0",
        "too short",
        "\n  We ",
        "  [0.",
        "Reflection",
    ):
        assert expected in context
    reflections = Path(results.attrs["run"], "lanes/Fancy/round-1/workspace/reflections.md").read_text()
    assert "Fancy verbs score as AI." in reflections


def test_a_malformed_proposal_costs_no_trial(run_research):
    replies = [
        "I would rather chat.",
        Answer("Idea\n```prompt\nHalf", finished=False),
        "```rules\n{broken\n```",
        "```rules\n[1]\n```",
        '```rules\n{"(": "x"}\n```',
        "```rules\n" + "[" * 300 + "]" * 300 + "\n```",
        '```rules\n{"assist": "help \\ud83d"}\n```',
        "```bash\nls\n```",
        "```python\ndef rewrite(:\n```",
        "```prompt\nEdit:\n```text\n{text}\n```\n```",
        "```prompt\n" + "a\n---\n" * 9 + "a\n```",
        "```prompt\n" + "a" * 30_000 + "\n```",
    ]
    run = run_research([*replies, WINNING_REPLY], {"budget.trials": len(replies)}).attrs["run"]
    errors = [bool(trial["error"]) for trial in read_events(run, "evader.trial")]
    assert errors == [False, *[True] * len(replies), False]
    [stopped] = read_events(run, "evader.stopped")
    assert (stopped["stopped"], stopped["trials"]) == ("evaded", 1)


@pytest.mark.parametrize(
    ("reply", "body"),
    [
        ("1. Idea\n\n   ```prompt\n   Edit.\n     {text}\n   ```", "Edit.\n  {text}\n"),
        ("Idea\n\n      ```prompt\n      Edit.\n      ```", "Edit.\n"),
        ("> **Idea**\n> ```prompt\n> Edit.\n> ```", "Edit.\n"),
        ("### Idea\n````prompt\nEdit:\n```\n{text}\n```\n````", "Edit:\n```\n{text}\n```\n"),
        ("Idea:\r\n~~~Prompt title\r\nA\r\n---\r\nB\r\n~~~", "A\n---\nB\n"),
        ("It flagged\n```\nWe utilize it.\n```\nIdea\n```\nEdit {text}\n```", "Edit {text}\n"),
        ("````markdown\nIdea\n```prompt\nEdit.\n```\n````", "Edit.\n"),
    ],
)
def test_indented_nested_and_quoted_fences_are_parsed(reply, body):
    assert [proposal[:3] for proposal in extract_proposals(reply)] == [("prompt", body, "Idea")]


def test_its_context_stays_bounded_over_fifty_trials(run_research, server):
    def format_proposal(index):
        return f"{'Idea ' * 500}\n```rules\n{json.dumps({f'w{index}x{n}': 'y' for n in range(900)})}\n```\n"

    run = run_research(
        ["".join(map(format_proposal, range(3 * n, 3 * n + 3))) for n in range(17)], {"budget.trials": 50}
    ).attrs["run"]
    assert read_events(run, "evader.stopped")[0]["trials"] == 50
    sizes = [len(context) for context in get_contexts(server)]
    assert max(sizes) < 30_000
    assert sizes[-1] < sizes[7] + 200


def test_a_researcher_whose_replies_keep_failing_gives_up_and_says_so(run_research):
    run = run_research(["I would rather chat.", *[Answer("Half", finished=False)] * 3]).attrs["run"]
    assert "given up" in read_events(run, "notice")[-1]["text"]


def test_a_researcher_that_never_finishes_a_reply_stops_the_game(run_research):
    with pytest.raises(Halt, match="reasoning_tokens"):
        run_research([Answer(None, finished=False)] * 5)  # two of them raise the reasoning allowance


def test_an_outage_of_the_researcher_stops_the_game_rather_than_costing_trials(run_research):
    with pytest.raises(Halt, match="cannot be reached"):
        run_research([Raw(503, {})])
