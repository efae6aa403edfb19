owner: mobility-data
description: The pings that are flagged as jumps above 300 km/h. Routes leave them out, and Silver keeps them.
model: medallion_assets.domains.mobility.gps_jumps:gps_jumps
inputs:
  pings:
    table: mobility_clean.location_pings
    by: partition
    lookback: 1
    lookahead: 1
    columns: [event_id, region, business_date, event_time, driver_id, trip_id, latitude, longitude]
key: [event_id, business_date]
region: region
partition: business_date
columns:
  event_id: {type: string, derived_from: [pings.event_id]}
  region: {type: string, required: true, derived_from: [pings.region]}
  business_date: {type: date, required: true, derived_from: [pings.business_date]}
  event_time: {type: timestamptz, required: true, derived_from: [pings.event_time]}
  driver_id: {type: string, required: true, pii: token, subject: driver, derived_from: [pings.driver_id]}
  trip_id: {type: string, derived_from: [pings.trip_id]}
