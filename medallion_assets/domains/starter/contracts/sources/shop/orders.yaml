# yaml-language-server: $schema=../../schemas/source.schema.json
# Reads the files in landing/shop/orders/ and gives sales_clean.orders.
domain: sales
owner: data-team
format: debezium
key: [order_id]
partition: order_date
columns:
  order_id: long
  status: {type: string, required: true, values: [placed, paid, cancelled]}
  amount: {type: "decimal(12,2)", required: true, min: 0}
  order_date: {type: date, required: true}
