"""Formats figures as text. `arena --help` imports this module, so it imports nothing heavy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from arena.core.outcomes import Rate


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(max(0, seconds)), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def format_number(value: float | None, format_spec: str = ".2f") -> str:
    """Return "-" for None and NaN."""
    return "-" if value is None or value != value else format(value, format_spec)


def format_percent(share: float | None) -> str:
    return format_number(share, ".1%")


def format_rate(rate: Rate, format_spec: str = ".1%") -> str:
    return f"{rate.count}/{rate.total} ({rate.value:{format_spec}})" if rate.total else "-"


def format_spending(usd: float, tokens: int, budget: dict[str, float | None]) -> str:
    """Return the spending and its caps, or "" if there are neither."""
    amounts = [
        "/".join(template.format(amount) for amount in (spent, budget.get(cap)) if amount is not None) + unit
        for spent, cap, template, unit in (
            (usd, "usd", "${:,.2f}", ""),
            (tokens, "tokens", "{:,.0f}", " tokens"),
        )
        if spent or budget.get(cap)
    ]
    return ", ".join(amounts)
