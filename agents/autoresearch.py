"""The autoresearch loop: propose, run, score, reflect. Only the researcher differs between uses."""

from contextlib import closing
from dataclasses import dataclass

from arena import BudgetExhausted, Candidate, Move, Researcher, Spec, Turn, Workload
from arena.spending import Forecast
from arena.toolkit import ResearcherSpec, build, derive_seed

from .turn_session import SearchingEvader, SessionResearcher, TurnSession

_MIN_UNCHARGED_LIMIT = 10  # malformed and duplicate candidates that end a search, if it has fewer trials


@dataclass
class Autoresearch(SearchingEvader):
    """Has a researcher look for one reusable humanizer that beats the release.

    Args:
        researcher: Proposes the candidates.
        target: The mean P(human) that ends the search. If the unchanged texts reach it while some are still
            flagged, it rises to halfway between their P(human) and 1.
        validation: How many practice texts each candidate is scored on.
        confirmation: On how many others, which the researcher never sees, a winner must win again.
        brief: A Jinja template that replaces the built-in brief.
    """

    researcher: ResearcherSpec = Spec("search")

    def move(self, turn: Turn) -> Move:
        with closing(build("researcher", self.researcher, derive_seed(self.seed, "lab"))) as researcher:
            return self.run_search(researcher, turn)

    def run_search(self, researcher: Researcher, turn: Turn) -> Move:
        session = TurnSession(self, turn, researcher, self.researcher.label)
        if isinstance(researcher, SessionResearcher):
            reason = researcher.run_trials(session)
        else:
            reason = _run_trials(researcher, session)
        return session.move or session.submit(reason)

    def forecast(self, workload: Workload) -> list[Forecast]:
        researcher: Researcher = build("researcher", self.researcher)
        return researcher.forecast(self.add_search_texts(workload))


def _run_trials(researcher: Researcher, session: TurnSession) -> str:
    """Run the candidates of `researcher` until the search ends, and return the reason."""
    lab = session.create_lab()
    max_trial_count = session.trials_left + max(session.trials_left, _MIN_UNCHARGED_LIMIT)
    pending: list[Candidate] = []
    while not session.stop_reason:
        try:
            pending = pending or list(researcher.propose(lab))
        except BudgetExhausted:
            return "out of queries"
        if not pending or len(session.trials) > max_trial_count:
            return "out of ideas"
        if not session.stop_reason:  # the researcher's own probes can include per-text attacks
            session.run_trial(pending.pop(0))
        if session.stop_reason or not pending:
            session.add_reflection(researcher.reflect(lab))
    return session.stop_reason
