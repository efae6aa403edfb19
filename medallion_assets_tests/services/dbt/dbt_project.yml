name: shop_reports
version: "1.0.0"
profile: shop_reports
flags:
  send_anonymous_usage_stats: false
