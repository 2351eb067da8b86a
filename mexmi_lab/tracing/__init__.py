"""Naming the key whose marked answers a suspect model was trained on."""
