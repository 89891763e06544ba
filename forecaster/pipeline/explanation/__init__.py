"""The effect of each input on a forecast."""
