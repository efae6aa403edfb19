domain: mobility
owner: mobility-data
description: Each trip's request, start, and completion or cancellation.
format: events
key: [event_id]
region: region
partition: business_date
sort_by: [trip_id, event_time]
bronze: {event_time: event_time}
on_erase: unlink
split: medallion_assets.domains.mobility.amounts:with_fare
split_fields:
  fare_minor: {type: long, description: "In cents, paise or yen."}
versions:
  "1":
    event_time: {path: ts_ms, unit: ms}
    event_type: {path: type}
    rider_id: {path: passenger_id}
    fare_minor: {path: price.minor}
    currency: {path: price.currency}
  "2": {}
columns:
  event_id: string
  region: {type: string, required: true}
  business_date: {type: date, local_day_of: event_time}
  event_time: {type: timestamptz, required: true}
  event_type: {type: string, required: true, case: lower, values: [requested, started, completed, cancelled]}
  trip_id: {type: string, required: true}
  city_id: {type: int, required: true}
  rider_id: {type: string, pii: token, subject: rider}
  driver_id: {type: string, pii: token, subject: driver}
  vehicle_id: long
  cancelled_by: {type: string, values: [rider, driver, system]}
  fare: {type: "decimal(14,2)", min: 0, description: "On a completion, the fare. On a cancellation, any fee."}
  currency: {type: string, standardise: currency}
