domain: mobility
owner: mobility-finance
version: 1.0.0
description: Captures and refunds, reconciled with the processors' settlement files.
job: finance_reconciliation
# Settlements come days later, and chargebacks months.
late_data: allow

consumers:
  finance_breaks_queue:
    description: Payments that did not settle as expected.

tables:
  fact_payment_settlement:
    description: One row for each capture, refund, chargeback, fee or other movement, from either side.
    model: medallion_assets.domains.mobility.fact_payment_settlement:fact_payment_settlement
    inputs:
      payments: {table: mobility_clean.payment_events, by: partition}
      lines: {table: mobility_enriched.settlements, by: partition, lookahead: 7}
      related_payments: {table: mobility_clean.payment_events, by: [payment_reference]}
      related_lines: {table: mobility_enriched.settlements, by: [payment_reference]}
      trips: {table: mobility_mart.fact_trip, by: [trip_id]}
    key: [processor, payment_reference, kind, reference]
    region: region
    partition: business_date
    columns:
      processor: {type: string, derived_from: [payments.processor, lines.processor]}
      kind:
        type: string
        values: [capture, refund, chargeback, fee, other]
        derived_from: [payments.event_type, lines.kind]
      reference: {type: string, derived_from: [payments.reference, lines.reference]}
      region: {type: string, required: true, derived_from: [payments.region, lines.region]}
      business_date:
        type: date
        required: true
        derived_from: [payments.business_date, lines.business_date]
        description: Of the payment event, or else of the first line.
      status:
        type: string
        required: true
        values: [matched, awaiting_settlement, amount_differs, missing_settlement, missing_payment, duplicate,
                 chargeback, not_a_payment]
        derived_from: [payments.amount, lines.amount]
      payment_reference: {type: string, derived_from: [payments.payment_reference, lines.payment_reference]}
      trip_id: {type: string, derived_from: [payments.trip_id]}
      city_id: {type: int, derived_from: [trips.city_id]}
      currency: {type: string, required: true, derived_from: [payments.currency, lines.currency]}
      amount: {type: "decimal(14,2)", derived_from: [payments.amount], description: By our books. A refund is negative.}
      settled_currency: {type: string, derived_from: [lines.currency]}
      settled_amount: {type: "decimal(14,2)", derived_from: [lines.amount], description: Before fees.}
      difference:
        type: decimal(14,2)
        derived_from: [payments.amount, lines.amount]
        description: Settled less ours, if in one currency.
      net_currency: {type: string, derived_from: [lines.net_currency], description: Of fee and net.}
      fee: {type: "decimal(14,2)", derived_from: [lines.fee]}
      net: {type: "decimal(14,2)", derived_from: [lines.net]}
      settled_on:
        type: date
        derived_from: [lines.business_date]
        description: The day that the last line is booked on.
      payment_events: {type: int, required: true, derived_from: [payments.event_id]}
      settlement_lines: {type: int, required: true, derived_from: [lines.times_listed]}
    checks:
      no_breaks:
        description: These movements need a look from finance.
        severity: warn
        by: partition
        sql: |
          select processor, payment_reference, kind, reference, region, business_date
          from fact_payment_settlement
          where status in ('amount_differs', 'missing_settlement', 'missing_payment', 'duplicate')
