domain: mobility
owner: mobility-finance
description: What was captured from riders, and refunded to them.
format: events
key: [event_id]
region: region
partition: business_date
sort_by: [trip_id, event_time]
bronze: {event_time: event_time}
on_erase: unlink
split: medallion_assets.domains.mobility.amounts:with_amount
split_fields:
  amount_minor: {type: long, description: "In cents, paise or yen."}
versions:
  "1":
    event_time: {path: ts_ms, unit: ms}
    event_type: {path: type}
    rider_id: {path: passenger_id}
    amount_minor: {path: price.minor}
    currency: {path: price.currency}
  "2": {}
columns:
  event_id: string
  region: {type: string, required: true}
  business_date: {type: date, local_day_of: event_time}
  event_time: {type: timestamptz, required: true}
  event_type: {type: string, required: true, case: lower, values: [capture, refund]}
  trip_id: {type: string, required: true}
  rider_id: {type: string, pii: token, subject: rider}
  processor: {type: string, required: true, values: [stripe, adyen]}
  payment_reference: {type: string, required: true, description: "Stripe's charge id, or Adyen's Psp Reference."}
  reference:
    type: string
    required: true
    description: Of this capture or refund. Stripe's charge or refund id, or Adyen's Modification Reference.
  amount: {type: "decimal(14,2)", required: true, min: 0}
  currency: {type: string, required: true, standardise: currency}
