from . import data as data, spending as spending, toolkit as toolkit
from .core.errors import ArenaError as ArenaError, BudgetExhausted as BudgetExhausted, Halt as Halt
from .core.oracle import Oracle as Oracle
from .core.players.backbone import Backbone as Backbone, Term as Term
from .core.players.detector import (
    Annotator as Annotator,
    Capabilities as Capabilities,
    Caution as Caution,
    Detector as Detector,
    Label as Label,
    Passage as Passage,
    Query as Query,
    Share as Share,
    ShareEstimator as ShareEstimator,
    Unit as Unit,
    Unusual as Unusual,
)
from .core.players.evader import (
    Census as Census,
    Evader as Evader,
    Feedback as Feedback,
    Turn as Turn,
    Workload as Workload,
)
from .core.players.humanizer import (
    Attack as Attack,
    Attempt as Attempt,
    BatchHumanizer as BatchHumanizer,
    Humanizer as Humanizer,
    Source as Source,
)
from .core.players.move import Move as Move, NewHumans as NewHumans, Weighted as Weighted
from .core.players.registry import Spec as Spec
from .core.players.researcher import (
    Candidate as Candidate,
    Lab as Lab,
    Outcome as Outcome,
    Researcher as Researcher,
    Trial as Trial,
)
from .core.players.wrappers import DetectorWrapper as DetectorWrapper, EvaderWrapper as EvaderWrapper
from .core.rewrite import Rewrite as Rewrite
from .data.mirror import mirror as mirror
from .game.api import play as play, resume as resume
from .game.kit.conformance import check as check
from .runs.result import RunResult as RunResult, load_run as load_run
from .ui.audit import audit as audit
from .ui.compare import compare as compare
from .ui.detect import detect as detect
from .ui.environment import Environment as Environment, make_env as make_env
from .ui.report import report as report
