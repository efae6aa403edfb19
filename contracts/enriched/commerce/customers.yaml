owner: commerce-data
description: One row for each shop account, resolved against the CRM. Contacts with no account are left out.
model: contracts/models/customers.sql
key: [customer_id]
columns:
  customer_id: {type: long, subject: customer}
  contact_id:
    type: string
    subject: customer
    description: Null where the CRM has no match.
  matched_on:
    type: string
    values: [email, phone]
  email: {type: string, required: true, pii: token, subject: customer}
  phone:
    type: string
    pii: token
    description: The shop's, or else the CRM's.
  country:
    type: string
    description: The shop's, or else the CRM's.
  segment: string
  marketing_opt_in: boolean
