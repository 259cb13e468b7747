"""`sandlatch run`: live sources, the embedded engine and the roles around Kafka. docs/running.md is its manual."""
