"""Child processes: the workers that run tasks, and the servers that they query."""
