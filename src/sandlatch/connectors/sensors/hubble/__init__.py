"""Hubble's flow export."""

from sandlatch.connectors.sensors.hubble.mapper import HubbleMapper

__all__ = ["HubbleMapper"]
