"""Asking a service over HTTP, as attackers, the referee and a gateway all do."""
