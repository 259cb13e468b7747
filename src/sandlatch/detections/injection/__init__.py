"""Finds text in a tool's result that gives the model orders."""

from sandlatch.detections.injection.scanner import Passage, scan

__all__ = ["Passage", "scan"]
