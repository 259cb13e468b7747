"""Sensors in, redacted OCSF events out."""
