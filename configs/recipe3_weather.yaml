# Tomorrow's high from several inputs and the time of year, with a very small LSTM.
dataset: ../data/seattle_weather.csv
target: temp_max
covariates:
  past: [temp_min, precipitation, wind]
  calendar: [year]
n_steps: 5
split: {train: 500, val: 50}
scaling: standard
model: {type: stacked_lstm, units: [4, 5]}
training: {epochs: 500, batch_size: 32, optimizer: adam, learning_rate: 1e-4, loss: mse}
callbacks:
  early_stopping: {patience: 50}
  checkpoint: true
