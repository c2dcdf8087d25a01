"""Alerts, pings and mail, delivered by short-lived children."""
