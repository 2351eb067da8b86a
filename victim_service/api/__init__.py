"""The HTTP side of the server: routes, limits, errors and metrics."""
