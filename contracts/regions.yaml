regions:
  bengaluru: Asia/Kolkata
  new_york: America/New_York
  porto: Europe/Lisbon
  tokyo: Asia/Tokyo
