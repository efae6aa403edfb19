domain: commerce
owner: commerce-data
description: The shop's orders, in the currency that they were paid in.
format: debezium
key: [order_id]
partition: order_date
on_erase: unlink # an erased customer's orders still count as revenue
columns:
  order_id: long
  customer_id: {type: long, subject: customer, references: commerce_clean.customers.customer_id}
  status: {type: string, required: true, values: [placed, paid, shipped, cancelled]}
  currency: {type: string, required: true, standardise: currency, description: ISO 4217.}
  total_amount: {type: "decimal(12,2)", required: true, min: 0, description: In the order's currency.}
  order_date: {type: date, required: true, description: The day that the order is booked on.}
  created_at: {type: timestamptz, required: true}
