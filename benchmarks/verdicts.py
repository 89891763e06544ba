"""Simulated rates of false and true "worse" verdicts. Usage: python -m benchmarks.verdicts"""

from benchmarks.running import print_header, print_row
from tests.comparison.test_significance import SIMULATION_SETTINGS, simulate_worse_verdict_rate

if __name__ == "__main__":
    print_header("Origins", "Series", "Horizon", "Stride", "Runs", "Any false worse", "Found at 15%", "Found at 50%")
    for setting in SIMULATION_SETTINGS:
        # An error_inflation of h raises the expected absolute error by sqrt((1 + (1 + h)²) / 2).
        rates = [
            simulate_worse_verdict_rate(*setting, error_inflation=(2 * error_ratio**2 - 1) ** 0.5 - 1, repeats=1000)
            for error_ratio in (1, 1.15, 1.5)
        ]
        print_row(*setting, *(f"{rate:.1%}" for rate in rates))
