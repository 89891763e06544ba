# The daily high from its own past. plots/chained.png shows one-step and 100-step recursive forecasts.
dataset: ../data/seattle_weather.csv
target: temp_max
n_steps: 5
split: {val: 0.1, test: 0.3}
scaling: minmax
model: {type: stacked_lstm, units: [64, 32], dropout: 0.2}
training: {epochs: 30, batch_size: 20, optimizer: rmsprop, loss: mse}
plots: {chained: 100}
