"""Standing in front of the service that the owner already runs."""
