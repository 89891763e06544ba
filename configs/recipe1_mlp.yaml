# The series 1 to 10, as in the usual tutorial: an MLP. The next value is 11.
# Remove the scaling line to follow the trend far more closely.
dataset: ../data/counting.csv
target: value
time: false
n_steps: 3
split: {val: 0, test: 0}
scaling: none
model: {type: mlp, units: [100], activation: relu}
training: {epochs: 2000, optimizer: adam, loss: mse}
