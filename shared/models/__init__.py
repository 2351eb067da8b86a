"""Trained models as folders, and the ways to run them. Nothing here imports torch."""
