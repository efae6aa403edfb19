domain: mobility
owner: mobility-data
description: The cities that are served.
format: debezium
job: dimension_loading
key: [city_id]
columns:
  city_id: int
  name: {type: string, required: true}
  currency: {type: string, required: true, standardise: currency}
  commission_rate: {type: "decimal(5,4)", min: 0, max: 1, description: The platform's share of a fare.}
