domain: mobility
owner: mobility-data
description: The vehicles that are approved for trips.
format: debezium
job: dimension_loading
key: [vehicle_id]
columns:
  vehicle_id: long
  plate: {type: string, pii: token}
  vehicle_class: {type: string, required: true}
  fuel: string
  seats: {type: int, min: 1}
