"""The only way to the victim: HTTP, the query budget and the journal of paid answers."""
