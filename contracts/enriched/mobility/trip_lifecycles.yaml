owner: mobility-data
description: Each trip from its request to its end.
model: medallion_assets.domains.mobility.trip_lifecycles:trip_lifecycles
job: trip_reconciliation
schedule: {cron: 0 * * * *}
inputs:
  events: {table: mobility_clean.trip_events, by: partition}
  trips: {table: mobility_clean.trip_events, by: [trip_id]}
per: [trip_id]
key: [trip_id]
region: region
partition: business_date
columns:
  trip_id: {type: string, derived_from: [trips.trip_id]}
  event_id: {type: string, required: true, derived_from: [trips.event_id], description: The event that opened the trip.}
  region: {type: string, required: true, derived_from: [trips.region]}
  business_date:
    type: date
    required: true
    derived_from: [trips.business_date]
    description: The local day of the request.
  city_id: {type: int, required: true, derived_from: [trips.city_id]}
  status:
    type: string
    required: true
    values: [requested, started, completed, cancelled]
    derived_from: [trips.event_type]
  cancelled_by: {type: string, derived_from: [trips.cancelled_by]}
  rider_id: {type: string, pii: token, subject: rider, derived_from: [trips.rider_id]}
  driver_id: {type: string, pii: token, subject: driver, derived_from: [trips.driver_id]}
  vehicle_id: {type: long, derived_from: [trips.vehicle_id]}
  opened_at:
    type: timestamptz
    required: true
    derived_from: [trips.event_time]
    description: The request, or until it arrives the earliest event.
  requested_at: {type: timestamptz, derived_from: [trips.event_time]}
  started_at: {type: timestamptz, derived_from: [trips.event_time]}
  ended_at: {type: timestamptz, derived_from: [trips.event_time]}
  fare: {type: "decimal(14,2)", derived_from: [trips.fare]}
  currency: {type: string, derived_from: [trips.currency]}
