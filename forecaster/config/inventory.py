"""The `inventory` section: the ordering parameters of the products that the stock file gives none for."""

from forecaster.config.fields import Integer, Section, define_setting
from forecaster.config.training import MAX_STEPS


class Inventory(Section):
    lead_time: Integer | None = define_setting(None, "Steps from an order to its delivery.", ge=0, le=MAX_STEPS)
    review_period: Integer = define_setting(1, "Steps from one order to the next.", ge=1, le=MAX_STEPS)
    service_level: float = define_setting(
        0.95, "The probability of no stock-out within lead time plus review period.", gt=0, lt=1
    )

    @property
    def protection_period(self) -> int:
        """The number of steps whose demand one order must cover."""
        return (self.lead_time or 0) + self.review_period
