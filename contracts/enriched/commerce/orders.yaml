owner: commerce-data
description: Orders valued in euros at the reference rate of their day.
model: medallion_assets.domains.commerce.orders:orders
inputs:
  orders: {table: commerce_clean.orders, by: partition}
sources:
  fx_rates:
    description: Euro reference rates, in the layouts of the ECB's eurofxref-hist.csv and eurofxref.csv.
    files: reference/ecb/*.csv
    reader: medallion_assets.domains.commerce.ecb:rates
    key: [day, currency]
    columns:
      day: date
      currency: string
      units_per_eur: {type: "decimal(18,6)", required: true, min: 0.000001}
    complete_through: day
    fills: [total_eur]
key: [order_id]
partition: order_date
columns:
  order_id: {type: long, derived_from: [orders.order_id]}
  customer_id: {type: long, subject: customer, derived_from: [orders.customer_id]}
  status: {type: string, required: true, derived_from: [orders.status]}
  currency: {type: string, required: true, derived_from: [orders.currency]}
  total_amount: {type: "decimal(12,2)", required: true, derived_from: [orders.total_amount]}
  order_date: {type: date, required: true, derived_from: [orders.order_date]}
  created_at: {type: timestamptz, required: true, derived_from: [orders.created_at]}
  rate_date:
    type: date
    derived_from: [orders.order_date, fx_rates.day]
    description: The day that the rate was published. Null for an order in euros.
  units_per_eur:
    type: decimal(18,6)
    derived_from: [fx_rates.units_per_eur]
    description: How much of the order's currency one euro bought.
  total_eur:
    type: decimal(14,2)
    derived_from: [orders.total_amount, fx_rates.units_per_eur]
    description: Rounded half up. Null where there is no rate.
