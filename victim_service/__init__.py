"""The API owner: routes, ledger, answer policy and detectors."""
