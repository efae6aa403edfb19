select
    moment::date as day,
    year(moment) as year,
    quarter(moment) as quarter,
    date_trunc('month', moment)::date as month,
    isoyear(moment) as iso_year,
    week(moment) as iso_week,
    dayname(moment) as weekday,
    isodow(moment) >= 6 as is_weekend
from generate_series(date '2000-01-01', date '2049-12-31', interval 1 day) as calendar(moment)
