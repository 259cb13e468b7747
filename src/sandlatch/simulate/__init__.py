"""A seeded fleet of agent sandboxes, as its sensors would report it. docs/simulate.md is its manual.

jobs, attacks, deviance -> a Sandbox's acts -> sensors -> records, which the Fleet merges by time
"""

from sandlatch.simulate.attacks import ATTACKS
from sandlatch.simulate.deviance import DEVIANCE
from sandlatch.simulate.fleet import Fleet, Planted
from sandlatch.simulate.sensors import SENSORS, Record

__all__ = ["ATTACKS", "DEVIANCE", "SENSORS", "Fleet", "Planted", "Record"]
