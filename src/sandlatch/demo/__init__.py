"""A small fleet, part recorded and part simulated, for `sandlatch demo`."""
