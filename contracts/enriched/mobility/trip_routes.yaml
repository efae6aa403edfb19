owner: mobility-data
description: The route and distance that each trip's unflagged pings give. A day stays as it is once they are removed.
model: medallion_assets.domains.mobility.trip_routes:trip_routes
job: trip_reconciliation
schedule: {cron: 0 * * * *}
inputs:
  events: {table: mobility_clean.trip_events, by: partition}
  trips: {table: mobility_clean.trip_events, by: [trip_id]}
  pings:
    table: mobility_clean.location_pings
    by: partition
    lookahead: 1
    columns: [trip_id, driver_id, event_time, latitude, longitude, h3_cell]
per: [trip_id]
# With the day, since a late request may move a trip away from a day that can no longer change.
key: [trip_id, business_date]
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
  driver_id: {type: string, required: true, pii: token, subject: driver, derived_from: [pings.driver_id]}
  pings: {type: int, derived_from: [pings.event_time], description: From start to end.}
  last_ping_at: {type: timestamptz, derived_from: [pings.event_time]}
  flagged_pings: {type: int, safe_for_gold: true, derived_from: [pings.latitude, pings.longitude]}
  distance_km: {type: double, safe_for_gold: true, derived_from: [pings.latitude, pings.longitude]}
  route:
    type: list<string>
    safe_for_gold: true
    derived_from: [pings.h3_cell]
    description: H3 cells at resolution 7.
