"""For plug-ins that pay for something: forecasts, and the meter that enforces the caps."""

from arena.core.meter import (
    Charge as Charge,
    Cost as Cost,
    Forecast as Forecast,
    Meter as Meter,
    current_meter as current_meter,
    sum_forecasts as sum_forecasts,
)
