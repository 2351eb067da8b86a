"""Model extraction: the attack loop, its settings and the files that it writes."""
