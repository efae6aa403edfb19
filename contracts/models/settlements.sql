with
    -- Exported without charge_id, a refund names only itself.
    charges as (
        select reference, min(payment_reference) as charge
        from mobility_clean.payment_events
        where processor = 'stripe'
        group by reference
    ),
    -- Adyen's lines have no id. The same line in a second file is a redelivery; twice in one file, it was paid twice.
    listings as (select line_id, count(*) as times from mobility_clean.adyen_settlements_history group by line_id, _batch),
    copies as (select line_id, max(times)::int as times from listings group by line_id)
select
    'stripe' as processor,
    line_id, region, business_date, booked_at, kind, reference,
    reporting_category as line_type,
    coalesce(payment_reference, charge, reference) as payment_reference,
    1 as times_listed,
    amount_currency as currency,
    amount,
    stripe.currency as net_currency,
    -- A fee of its own is all fee, though neither processor puts it in that column.
    if(kind = 'fee', -net, fee) as fee,
    net
from mobility_clean.stripe_settlements as stripe
left join charges using (reference)
union all
select
    'adyen' as processor,
    line_id, region, business_date, booked_at, kind, reference,
    type as line_type,
    coalesce(psp_reference, reference) as payment_reference,
    times as times_listed,
    coalesce(gross_currency, net_currency) as currency,
    if(gross_currency is not null, gross, net) * times as amount,
    net_currency,
    if(kind = 'fee', -net, fee) * times as fee,
    net * times as net
from mobility_clean.adyen_settlements
join copies using (line_id)
