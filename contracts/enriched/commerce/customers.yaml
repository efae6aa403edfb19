owner: commerce-data
description: One row for each shop account, resolved against the CRM. Contacts with no account are left out.
model: medallion_assets.domains.commerce.customers:customers
inputs:
  accounts: commerce_clean.customers
  contacts: commerce_clean.contacts
key: [customer_id]
columns:
  customer_id: {type: long, subject: customer, derived_from: [accounts.customer_id]}
  contact_id:
    type: string
    subject: customer
    derived_from: [contacts.contact_id]
    description: Null where the CRM has no match.
  matched_on:
    type: string
    values: [email, phone]
    derived_from: [accounts.email, accounts.phone, contacts.email, contacts.phone]
  email: {type: string, required: true, pii: token, subject: customer, derived_from: [accounts.email]}
  phone:
    type: string
    pii: token
    derived_from: [accounts.phone, contacts.phone]
    description: The shop's, or else the CRM's.
  country:
    type: string
    derived_from: [accounts.country, contacts.country]
    description: The shop's, or else the CRM's.
  segment: {type: string, derived_from: [contacts.segment]}
  marketing_opt_in: {type: boolean, derived_from: [contacts.marketing_opt_in]}
