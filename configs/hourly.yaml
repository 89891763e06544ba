# Two days of hourly temperatures, with every other choice left to `auto`.
dataset: ../data/seattle_hourly.csv
target: temp
horizon: 48
quantiles: [0.1, 0.5, 0.9]
