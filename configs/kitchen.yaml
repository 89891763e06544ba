# Promotions, a stock-out and a successor product; see docs/demand.md.
dataset: ../data/kitchen_sales.csv
target: units
series: product
horizon: 7
quantiles: [0.1, 0.9]
censored: out_of_stock
lifecycle: ../data/kitchen_products.csv
covariates:
  future: [promotion]
