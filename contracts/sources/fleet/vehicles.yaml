domain: mobility
owner: mobility-data
description: The vehicles that are approved for trips.
format: debezium
job: dimension_loading
key: [vehicle_id]
on_erase: unlink
columns:
  vehicle_id: long
  driver_id: {type: string, pii: token, subject: driver, description: Its keeper. The plate is erased with them.}
  plate: {type: string, pii: token}
  vehicle_class: {type: string, required: true}
  fuel: string
  seats: {type: int, min: 1}
