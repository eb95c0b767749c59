"""Caps on money and tokens. Every paid call reserves its maximum cost first, so no cap is exceeded."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Condition
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt

from .context import get_context
from .errors import ArenaError, Halt, make_unknown_name_error
from .files import append_jsonl, read_jsonl
from .settings import Settings, validate


@dataclass(frozen=True, order=True)
class Cost:
    """An amount of dollars and of LLM tokens."""

    usd: float = 0.0
    tokens: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.usd + other.usd, self.tokens + other.tokens)

    def __sub__(self, other: Cost) -> Cost:
        return Cost(self.usd - other.usd, self.tokens - other.tokens)


@dataclass(frozen=True)
class Forecast:
    """What a player expects to use of one service.

    Args:
        service: Its name, as shown to the user.
        cost: The expected use.
        cap: The budget that the service needs: "usd", "tokens", or None if it is free.
        calls: The expected number of LLM calls.
    """

    service: str
    cost: Cost
    cap: str | None
    calls: float = 0


@dataclass
class Charge:
    """A call in flight. Its `cost` is the maximum, until the caller sets the actual one."""

    cost: Cost
    previous_cost: Cost = Cost()  # of the earlier calls with the same idempotency key


class Caps(Settings):
    """Caps on spending, for a whole game or command.

    Args:
        usd: The most dollars for all paid calls. Pangram needs it, and so does an LLM with a `price` above 0.
        tokens: The most tokens for all LLM calls. An LLM without a `price` needs it, unless it is `local:`
            or `batch:`, or is on localhost and takes no key.
    """

    usd: NonNegativeFloat | None = None
    tokens: NonNegativeInt | None = None


def parse_caps(settings: Mapping[str, Any]) -> Caps:
    """Return the caps in `settings`, which may hold only `budget.usd` and `budget.tokens`."""
    names = {f"budget.{cap}": cap for cap in Caps.model_fields}
    if unknown_keys := settings.keys() - names.keys():
        raise make_unknown_name_error("setting", min(unknown_keys), names, of="this command")
    return validate(Caps, {names[key]: value for key, value in settings.items()}, "the budget")


class Meter:
    """Counts spending, and refuses any call that could exceed a cap. Threads may share one.

    Args:
        usd: The cap on all paid calls.
        tokens: The cap on all LLM calls.
        ledger: A file that records the spending, so that the caps hold across a resume.

    Attributes:
        spent: The best estimate of the bill.
        margin: How much more the calls whose usage was estimated may have cost. It counts against the caps.
    """

    def __init__(
        self, usd: float | None = None, tokens: int | None = None, ledger: Path | None = None
    ) -> None:
        self.caps = {"usd": usd, "tokens": tokens}
        self.spent = self.margin = self._reserved = Cost()
        self._job_costs: dict[str | None, Cost] = {}
        self._ledger, self._active_count = ledger, 0
        self._condition, self._process_id = Condition(), os.getpid()
        for row in read_jsonl(ledger) if ledger else []:
            self._add_cost(Cost(row["usd"], row["tokens"]), row.get("job"), row.get("is_revision", False))

    def require_cap(self, service: str, cap: str | None) -> None:
        """Raise `Halt` unless the budget named `cap` is set."""
        if cap and self.caps[cap] is None:
            reason = "is paid for" if cap == "usd" else "has no known price"
            raise Halt(f"{service} {reason}, so it needs a cap: set budget.{cap}.")

    @contextmanager
    def charge(self, service: str, worst: Cost, cap: str | None, job: str | None = None) -> Iterator[Charge]:
        """Reserve a call's maximum cost, or raise `Halt`. Make the call inside the `with` block.

        Args:
            service: Its name, for messages and the ledger.
            worst: The most that the call can cost.
            cap: The budget that must be set: "usd", "tokens", or None if the service is free.
            job: An idempotency key. This charge replaces any earlier one with the same key.

        Yields:
            The charge. Set its `cost` once the actual one is known.
        """
        self.require_cap(service, cap)
        if os.getpid() != self._process_id and any(limit is not None for limit in self.caps.values()):
            raise Halt(f"A forked process cannot share the budget. Call {service} from threads instead.")
        with self._condition:
            previous_cost = self._job_costs.get(job, Cost())
            reserve = worst - previous_cost
            # Calls in flight may cost less than they reserved.
            self._condition.wait_for(lambda: not (self._active_count and self.find_exceeded_cap(reserve)))
            if exceeded_cap := self.find_exceeded_cap(reserve):
                used = self.spent + self.margin
                raise Halt(
                    f"The next call to {service} could exceed budget.{exceeded_cap} = "
                    f"{self.caps[exceeded_cap]:g} (used: at most ${used.usd:.4f}, {used.tokens:,} tokens). "
                    f"Resume with a higher cap: --set budget.{exceeded_cap}=AMOUNT."
                )
            self._reserved += reserve
            self._active_count += 1
            if cap:
                self._append_row(service, reserve, job=job)  # so that a call interrupted by a crash counts
        charge = Charge(worst, previous_cost)
        try:
            yield charge
        finally:
            with self._condition:
                self._reserved -= reserve
                self._active_count -= 1
                self._add_cost(charge.cost - previous_cost, job)
                self._condition.notify_all()
                self._append_row(service, charge.cost - (worst if cap else previous_cost), job=job)

    def settle_job(self, service: str, cost: Cost, job: str) -> None:
        """Replace what was charged for `job`, if anything, with its actual `cost`."""
        with self._condition:
            difference = cost - self._job_costs.get(job, Cost())
            self._add_cost(difference, job)
            self._append_row(service, difference, job=job)

    def revise_cost(self, service: str, worst: Cost, estimate: Cost) -> None:
        """Count a call that was charged `worst` as `estimate`, and move the difference to `margin`."""
        with self._condition:
            self._add_cost(estimate - worst, is_revision=True)
            self._append_row(service, estimate - worst, is_revision=True)

    def find_exceeded_cap(self, cost: Cost) -> str | None:
        """Return the name of a cap that an additional `cost` would exceed, if any."""
        total = self.spent + self.margin + self._reserved + cost
        for name, cap in self.caps.items():
            if cap is not None and getattr(cost, name) > 1e-12 and getattr(total, name) > cap + 1e-9:
                return name
        return None

    def _add_cost(self, cost: Cost, job: str | None = None, is_revision: bool = False) -> None:
        self.spent += cost
        if is_revision:
            self.margin -= cost
        if job:
            self._job_costs[job] = self._job_costs.get(job, Cost()) + cost

    def _append_row(self, service: str, cost: Cost, **fields: Any) -> None:
        if self._ledger and cost != Cost():
            fields = {name: value for name, value in fields.items() if value}
            append_jsonl(self._ledger, [{"service": service, **vars(cost), **fields}])


def current_meter() -> Meter:
    """Return the meter of the running command. Outside one, return a meter that refuses every paid call."""
    return get_context().meter or Meter()


def sum_forecasts(forecasts: list[Forecast]) -> dict[tuple[str, str | None], Forecast]:
    """Sum `forecasts` by service and cap."""
    totals: dict[tuple[str, str | None], Forecast] = {}
    for forecast in forecasts:
        key = forecast.service, forecast.cap
        total = totals.get(key, Forecast(forecast.service, Cost(), forecast.cap))
        totals[key] = replace(total, cost=total.cost + forecast.cost, calls=total.calls + forecast.calls)
    return totals


def approve_forecasts(forecasts: list[Forecast], meter: Meter) -> str | None:
    """Return a sentence with the LLM calls and costs, if any. Raise `ArenaError` if a cap is missing."""
    totals = sum_forecasts(forecasts).values()
    counts = [f"{math.ceil(total.calls):,} calls to {total.service}" for total in totals if total.calls]
    amounts = [f"${total.cost.usd:,.2f} on {total.service}" for total in totals if total.cap == "usd"]
    amounts += [
        f"{total.cost.tokens:,} tokens on {total.service}" for total in totals if total.cap == "tokens"
    ]
    parts_by_verb = {"costs about": amounts, "makes up to": counts}
    clauses = [f"{verb} {' and '.join(parts)}" for verb, parts in parts_by_verb.items() if parts]
    estimate = f"If every budget is used up, this {', and '.join(clauses)}."
    for total in totals:
        try:
            meter.require_cap(total.service, total.cap)
        except Halt as error:
            raise ArenaError(f"{error} {estimate}") from None
    return estimate if clauses else None
