"""Tetragon's JSON export."""

from sandlatch.connectors.sensors.tetragon.mapper import TetragonMapper

__all__ = ["TetragonMapper"]
