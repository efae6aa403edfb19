domain: commerce
owner: commerce-data
description: The shop's customer accounts.
format: debezium
key: [customer_id]
columns:
  customer_id: {type: long, subject: customer}
  email:
    type: string
    required: true
    trim: true
    case: lower
    pii: token
    subject: customer
    description: A token of the address in lower case. It joins with the CRM's.
  full_name: {type: string, pii: restricted}
  phone:
    type: string
    standardise: phone
    phone_region: country
    pii: token
    description: A token of the number in E.164. It joins with the CRM's.
  country: {type: string, standardise: country, description: ISO 3166 alpha-2.}
  tier: {type: string, required: true, values: [standard, plus, premium], description: The loyalty tier.}
  created_at: {type: timestamptz, required: true}
