domain: commerce
owner: commerce-data
description: The products that the shop lists.
format: debezium
key: [product_id]
columns:
  product_id: long
  sku: {type: string, required: true, trim: true, case: upper}
  name: {type: string, required: true}
  category: {type: string, required: true, case: lower}
  description: {type: string, description: "Long text, which PostgreSQL leaves out of an update that keeps it."}
  list_price_eur: {type: "decimal(12,2)", required: true, min: 0}
