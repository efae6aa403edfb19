domain: mobility
owner: mobility-data
description: The drivers' accounts.
format: debezium
job: dimension_loading
key: [driver_id]
columns:
  driver_id: {type: string, pii: token, subject: driver}
  full_name: {type: string, pii: restricted}
  city_id: {type: int, references: mobility_clean.cities.city_id}
  tier: string
  status: {type: string, required: true, values: [active, suspended, closed]}
