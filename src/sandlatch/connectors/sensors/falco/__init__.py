"""Falco's JSON alerts."""

from sandlatch.connectors.sensors.falco.mapper import FalcoMapper

__all__ = ["FalcoMapper"]
