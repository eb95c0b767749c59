"""For plug-ins: calling LLMs and other web services."""

from arena.models.llm import (
    OUT_OF_REASONING as OUT_OF_REASONING,
    OUTAGE as OUTAGE,
    PLACEHOLDER as PLACEHOLDER,
    REASONING_ADVICE as REASONING_ADVICE,
    LLMName as LLMName,
    Prompt as Prompt,
    PromptStep as PromptStep,
    Reply as Reply,
    Request as Request,
    forecast_calls as forecast_calls,
    load_llm as load_llm,
    run_pipeline as run_pipeline,
)
from arena.models.llm.name import parse_llm_name as parse_llm_name
from arena.models.retry import RetryPolicy as RetryPolicy, TransientError as TransientError
from arena.models.web import (
    create_header_auth as create_header_auth,
    is_connect_failure as is_connect_failure,
)
