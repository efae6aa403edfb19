domain: commerce
owner: commerce-data
description: The lines of the shop's orders.
format: debezium
key: [order_id, line_number]
columns:
  order_id: {type: long, references: commerce_clean.orders.order_id}
  line_number: {type: int, min: 1}
  product_id: {type: long, required: true, references: commerce_clean.products.product_id}
  quantity: {type: int, required: true, min: 1}
  unit_price: {type: "decimal(12,2)", required: true, min: 0, description: In the order's currency.}
