with
    accounts as (select *, count(*) over (partition by phone) = 1 as has_own_phone from commerce_clean.customers),
    -- Sales staff enter people twice. The entry last edited counts.
    by_email as (
        select email, last(contact_id order by modified_at nulls first, contact_id) as contact_id
        from commerce_clean.contacts
        group by email
    ),
    -- A household or an office shares a phone, so a number counts only where each side has it once.
    -- Nor does it take a contact whose email is another account's.
    by_phone as (
        select contacts.phone, min(contacts.contact_id) as contact_id
        from commerce_clean.contacts
        left join accounts using (email)
        group by contacts.phone
        having count(*) = 1 and count(accounts.customer_id) = 0
    )
select
    accounts.customer_id,
    contacts.contact_id,
    case
        when by_email.contact_id is not null then 'email'
        when by_phone.contact_id is not null then 'phone'
    end as matched_on,
    accounts.email,
    coalesce(accounts.phone, contacts.phone) as phone,
    coalesce(accounts.country, contacts.country) as country,
    contacts.segment,
    contacts.marketing_opt_in
from accounts
left join by_email on by_email.email = accounts.email
left join by_phone on by_phone.phone = accounts.phone and accounts.has_own_phone
left join commerce_clean.contacts on contacts.contact_id = coalesce(by_email.contact_id, by_phone.contact_id)
