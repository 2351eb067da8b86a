"""Running a scenario's cells, here or on a cluster."""
