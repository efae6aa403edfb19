# yaml-language-server: $schema=../schemas/data-product.schema.json
domain: sales
owner: data-team
version: 1.0.0
tables:
  agg_daily_sales:
    description: Orders and their value by day, without cancelled ones.
    model: models/agg_daily_sales.sql
    key: [order_date]
    partition: order_date
    columns:
      order_date: date
      orders: long
      revenue: {type: "decimal(18,2)", description: The sum of the orders' amounts.}
