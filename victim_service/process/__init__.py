"""The server as a process: listening, workers, cores and logging."""
