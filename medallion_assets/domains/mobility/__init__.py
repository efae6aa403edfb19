"""Ride hailing: GPS pings, trips, dispatch and payments."""
