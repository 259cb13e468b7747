"""Rules, stateful detectors and online models."""
