# One model for fourteen series. Also try `forecast backtest` and `forecast tune` on it.
dataset: ../data/us_employment.csv
target: jobs
series: sector
horizon: 6
quantiles: [0.1, 0.5, 0.9]
split: {val: 12, test: 24}
model: {type: nhits, units: [64, 64]}
backtest: {folds: 4}
tune:
  trials: 12
  space:
    n_steps: [12, 24]
    training.learning_rate: {low: 1e-4, high: 1e-2, log: true}
