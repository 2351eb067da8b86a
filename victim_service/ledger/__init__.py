"""The database: keys, every answered query, and what the detectors made of them."""
