domain: mobility
owner: mobility-finance
description: Adyen's settlement details reports.
format: extract
job: finance_reconciliation
key: [line_id]
region: region
partition: business_date
split: medallion_assets.domains.mobility.adyen:conform
mappings:
  accounts: contracts/mappings/settlement_accounts.csv
  zones: contracts/mappings/time_zones.csv
split_fields:
  creation_date: timestamp
  time_zone: {type: string, trim: true, case: upper}
  modification_reference: string
  gross_debit: {type: "decimal(14,2)", aliases: [Gross Debit (GC)]}
  gross_credit: {type: "decimal(14,2)", aliases: [Gross Credit (GC)]}
  net_debit: {type: "decimal(14,2)", aliases: [Net Debit (NC)]}
  net_credit: {type: "decimal(14,2)", aliases: [Net Credit (NC)]}
  commission: {type: "decimal(14,2)", aliases: [Commission (NC)]}
  markup: {type: "decimal(14,2)", aliases: [Markup (NC)]}
  scheme_fees: {type: "decimal(14,2)", aliases: [Scheme Fees (NC)]}
  interchange: {type: "decimal(14,2)", aliases: [Interchange (NC)]}
  # Not used. Naming them keeps `known_fields` quiet.
  company_account: string
  merchant_reference: string
  payment_method: string
  exchange_rate: string
  payment_method_variant: string
  modification_merchant_reference: string
  reserved4: string
  reserved5: string
  reserved6: string
  reserved7: string
  reserved8: string
  reserved9: string
  reserved10: string
columns:
  line_id: {type: string, description: "Made from the account, batch, type, references, time and net amount."}
  booked_at:
    type: timestamptz
    required: true
    description: Creation Date in its TimeZone, which has to be in contracts/mappings/time_zones.csv.
  region:
    type: string
    required: true
    description: By the merchant account, or else the currency, in contracts/mappings/settlement_accounts.csv.
  business_date: {type: date, local_day_of: booked_at}
  merchant_account: {type: string, required: true}
  batch_number: {type: long, required: true}
  type: {type: string, required: true, trim: true}
  kind: string
  psp_reference: string
  reference:
    type: string
    required: true
    description: Modification Reference, or else Psp Reference, as Adyen wrote it and not as a spreadsheet saves it.
  gross_currency: {type: string, standardise: currency}
  gross: {type: "decimal(14,2)", required: true, description: Credit less debit.}
  net_currency: {type: string, required: true, standardise: currency}
  fee: {type: "decimal(14,2)", description: "Commission, markup, scheme fees and interchange."}
  net: {type: "decimal(14,2)", description: Credit less debit.}
