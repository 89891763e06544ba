# Three parallel series, with an output head for each. The next values are 100, 105 and 205.
# Remove the scaling line to follow the trend far more closely.
dataset: ../data/parallel.csv
target: [a, b, c]
time: false
n_steps: 3
split: {val: 0, test: 0}
scaling: none
model: {type: cnn, filters: [64], kernel_size: 2, pool_size: 2, units: [50], head_per_target: true}
training: {epochs: 2000, optimizer: adam, loss: mse}
