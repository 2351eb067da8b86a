"""Learners, networks and training. The server may not import this package."""
