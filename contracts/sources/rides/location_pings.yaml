domain: mobility
owner: mobility-data
description: Where each online driver is, every 4 seconds. Jumps stay here, and mobility_enriched.gps_jumps flags them.
format: events
key: [event_id]
region: region
partition: business_date
sort_by: [city_id, h3_cell]
retain_rows: 7d
bronze: {event_time: event_time, retain_rows: 7d}
split: medallion_assets.domains.mobility.location_pings:with_cell
versions:
  "1": {event_time: {path: ts_ms, unit: ms}, latitude: {path: lat}, longitude: {path: lon}}
  "2": {}
columns:
  event_id: string
  region: {type: string, required: true}
  business_date: {type: date, local_day_of: event_time}
  event_time: {type: timestamptz, required: true}
  city_id: {type: int, required: true}
  driver_id: {type: string, required: true, pii: token, subject: driver}
  trip_id: {type: string, description: Null between trips.}
  latitude: {type: double, required: true, min: -90, max: 90, pii: restricted}
  longitude: {type: double, required: true, min: -180, max: 180, pii: restricted}
  h3_cell: {type: long, pii: restricted, description: At resolution 9.}
