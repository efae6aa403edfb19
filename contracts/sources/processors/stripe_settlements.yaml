domain: mobility
owner: mobility-finance
description: Stripe's itemized payout reconciliation or balance reports, with source_id and charge_id.
format: extract
job: finance_reconciliation
key: [line_id]
region: region
partition: business_date
split: medallion_assets.domains.mobility.stripe:conform
mappings: {accounts: contracts/mappings/settlement_accounts.csv}
split_fields:
  source_id: string
  charge_id: string
  created: {type: timestamptz, timezone: UTC, description: Set the zone that the report was requested in.}
  created_utc: {type: timestamptz, timezone: UTC}
  customer_facing_amount: decimal(14,2)
  customer_facing_currency: {type: string, standardise: currency}
  # Not used. Naming them keeps `known_fields` quiet.
  automatic_payout_effective_at: string
  automatic_payout_effective_at_utc: string
  available_on: string
  available_on_utc: string
  description: string
  payment_intent_id: string
  trace_id: string
columns:
  line_id: {type: string, aliases: [balance_transaction_id]}
  region:
    type: string
    required: true
    aliases: ["payment_metadata[region]"]
    description: From the payment's metadata, or else by its currency in contracts/mappings/settlement_accounts.csv.
  business_date: {type: date, local_day_of: booked_at}
  booked_at: {type: timestamptz, required: true, description: From created_utc or created.}
  reporting_category: {type: string, required: true, trim: true, case: lower}
  kind: string
  payment_reference: {type: string, description: The charge.}
  reference:
    type: string
    required: true
    description: The charge, refund or dispute. Export source_id and charge_id, which Stripe leaves out by default.
  amount: {type: "decimal(14,2)", description: As the rider saw it.}
  amount_currency: string
  currency: {type: string, required: true, standardise: currency, description: "Of gross, fee and net."}
  gross: {type: "decimal(14,2)", required: true}
  fee: {type: "decimal(14,2)", required: true}
  net: {type: "decimal(14,2)", required: true}
  automatic_payout_id: string
