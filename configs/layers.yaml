# A network of your own, from Keras layers. The output layer is added for you.
dataset: ../data/seattle_weather.csv
target: [temp_max, temp_min]
covariates:
  past: [precipitation, weather]
  calendar: [year]
n_steps: 14
horizon: 3
model:
  type: layers
  layers:
    - {type: Conv1D, filters: 16, kernel_size: 3, activation: relu}
    - {type: GRU, units: 16}
    - {type: Dropout, rate: 0.1}
