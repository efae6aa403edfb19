domain: mobility
owner: mobility-data
description: Drivers going online and offline, and the trips that they are offered.
format: events
key: [event_id]
region: region
partition: business_date
sort_by: [trip_id, event_time]
bronze: {event_time: event_time}
on_erase: unlink
versions:
  "1": {event_time: {path: ts_ms, unit: ms}, event_type: {path: type}}
  "2": {}
columns:
  event_id: string
  region: {type: string, required: true}
  business_date: {type: date, local_day_of: event_time}
  event_time: {type: timestamptz, required: true}
  event_type: {type: string, required: true, case: lower, values: [online, offline, offered, accepted, declined]}
  city_id: {type: int, required: true}
  trip_id: {type: string, description: Null for going online or offline.}
  driver_id: {type: string, pii: token, subject: driver}
  vehicle_id: long
