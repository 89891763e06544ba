"""Large multiplicative effects of recurring indicators: promotions, holidays and dates."""
