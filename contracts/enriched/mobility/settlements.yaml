owner: mobility-finance
description: Stripe's and Adyen's settlement lines in one shape. Money that comes to the platform is positive.
model: contracts/models/settlements.sql
job: finance_reconciliation
key: [processor, line_id]
region: region
partition: business_date
columns:
  processor: {type: string, values: [stripe, adyen]}
  line_id: string
  region: {type: string, required: true}
  business_date: {type: date, required: true}
  booked_at: {type: timestamptz, required: true}
  line_type: {type: string, required: true}
  kind:
    type: string
    required: true
    values: [capture, refund, chargeback, fee, other]
  payment_reference:
    type: string
    required: true
    description: The line's own reference, if it names no payment.
  reference: {type: string, required: true}
  times_listed:
    type: int
    required: true
    description: In one file. The amounts count each time.
  currency: {type: string, required: true}
  amount: {type: "decimal(14,2)", required: true}
  net_currency:
    type: string
    required: true
    description: Of fee and net.
  fee: {type: "decimal(14,2)", required: true}
  net: {type: "decimal(14,2)", required: true}
