# From order lines to weekly order quantities. docs/demand.md explains it.
dataset: ../data/order_lines.csv
target: quantity
series: sku
frequency: W
aggregate: sum
hierarchy: [group]
horizon: 4
totals: [3]
inventory: {lead_time: 2, review_period: 1, service_level: 0.95}
quantiles: [0.05, 0.5, 0.95]
