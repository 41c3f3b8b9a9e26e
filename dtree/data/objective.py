"""What a regression predicts, and the error that it is judged by."""

from dataclasses import dataclass

POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": None}  # Of the deviances; None if it is given.
MEASURES = {name: f"{name}_deviance" for name in POWERS} | {"quantile": "pinball_loss"}


@dataclass(frozen=True)
class Objective:
    name: str = "squared_error"  # A regression's criterion or loss.
    power: float = 0.0  # Of its deviance; 0 if it is none.
    quantile: float = 0.5
    exposure: str | None = None  # The column that the target is a rate of.
    prior_events: float = 0.0

    @property
    def uses_medians(self) -> bool:
        return self.name in ("absolute_error", "quantile")

    @property
    def measure(self) -> str:
        """The error that the model is judged by."""
        return MEASURES.get(self.name, "absolute_error" if self.uses_medians else "squared_error")
