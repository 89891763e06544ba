# What `make demo` trains: two weeks of Seattle's daily high, from an LSTM.
dataset: ../data/seattle_weather.csv
target: temp_max
horizon: 14
quantiles: [0.1, 0.5, 0.9]
covariates: {calendar: [year]}
scaling: standard
model: {type: lstm, units: [32]}
