owner: mobility-data
description: For each trip, the offers that were made and the driver who took it.
model: medallion_assets.domains.mobility.dispatch_matches:dispatch_matches
job: trip_reconciliation
schedule: {cron: 0 * * * *}
inputs:
  events: {table: mobility_clean.dispatch_events, by: partition}
  trips: {table: mobility_clean.dispatch_events, by: [trip_id]}
per: [trip_id]
key: [trip_id]
region: region
partition: business_date
columns:
  trip_id: {type: string, derived_from: [trips.trip_id]}
  event_id: {type: string, required: true, derived_from: [trips.event_id], description: The first offer.}
  region: {type: string, required: true, derived_from: [trips.region]}
  business_date: {type: date, required: true, derived_from: [trips.business_date]}
  offers: {type: int, required: true, derived_from: [trips.event_type]}
  declines: {type: int, required: true, derived_from: [trips.event_type]}
  matched_at: {type: timestamptz, derived_from: [trips.event_time], description: Null while nobody has accepted.}
  driver_id: {type: string, pii: token, subject: driver, derived_from: [trips.driver_id]}
  vehicle_id: {type: long, derived_from: [trips.vehicle_id]}
