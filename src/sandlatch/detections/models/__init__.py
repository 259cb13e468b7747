"""Online models: what is normal in a cohort, and how far a workload is from it."""
