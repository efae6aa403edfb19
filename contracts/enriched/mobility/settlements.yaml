owner: mobility-finance
description: Stripe's and Adyen's settlement lines in one shape. Money that comes to the platform is positive.
model: medallion_assets.domains.mobility.settlements:settlements
job: finance_reconciliation
inputs:
  stripe: {table: mobility_clean.stripe_settlements, by: partition}
  adyen: {table: mobility_clean.adyen_settlements, by: partition}
  adyen_deliveries: {table: mobility_clean.adyen_settlements_history, by: [line_id]}
  payments: {table: mobility_clean.payment_events, by: [reference], columns: [processor, reference, payment_reference]}
key: [processor, line_id]
region: region
partition: business_date
columns:
  processor: {type: string, values: [stripe, adyen]}
  line_id: {type: string, derived_from: [stripe.line_id, adyen.line_id]}
  region: {type: string, required: true, derived_from: [stripe.region, adyen.region]}
  business_date: {type: date, required: true, derived_from: [stripe.business_date, adyen.business_date]}
  booked_at: {type: timestamptz, required: true, derived_from: [stripe.booked_at, adyen.booked_at]}
  line_type: {type: string, required: true, derived_from: [stripe.reporting_category, adyen.type]}
  kind:
    type: string
    required: true
    values: [capture, refund, chargeback, fee, other]
    derived_from: [stripe.kind, adyen.kind]
  payment_reference:
    type: string
    required: true
    derived_from: [stripe.payment_reference, adyen.psp_reference, payments.payment_reference]
    description: The line's own reference, if it names no payment.
  reference: {type: string, required: true, derived_from: [stripe.reference, adyen.reference]}
  times_listed:
    type: int
    required: true
    derived_from: [adyen_deliveries.line_id]
    description: In one file. The amounts count each time.
  currency: {type: string, required: true, derived_from: [stripe.amount_currency, adyen.gross_currency]}
  amount: {type: "decimal(14,2)", required: true, derived_from: [stripe.amount, adyen.gross]}
  net_currency:
    type: string
    required: true
    derived_from: [stripe.currency, adyen.net_currency]
    description: Of fee and net.
  fee: {type: "decimal(14,2)", required: true, derived_from: [stripe.fee, adyen.fee]}
  net: {type: "decimal(14,2)", required: true, derived_from: [stripe.net, adyen.net]}
