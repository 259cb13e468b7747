"""Sources that are read as they happen. They all run on one event loop. docs/live-sources.md is their manual."""
