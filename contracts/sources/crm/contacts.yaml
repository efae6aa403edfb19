domain: commerce
owner: commerce-data
description: The CRM's contacts, from a daily Avro export of all of them.
format: extract
mode: full
key: [contact_id]
columns:
  contact_id: {type: string, subject: customer}
  email:
    type: string
    trim: true
    case: lower
    pii: token
    subject: customer
    description: A token of the address in lower case. It joins with the shop's.
  full_name: {type: string, pii: restricted}
  phone:
    type: string
    standardise: phone
    phone_region: country
    pii: token
    description: A token of the number in E.164. It joins with the shop's.
  country: {type: string, standardise: country, description: ISO 3166 alpha-2.}
  segment: {type: string, case: lower, values: [consumer, business, education]}
  marketing_opt_in: {type: boolean, required: true}
  modified_at: {type: timestamptz, required: true}
