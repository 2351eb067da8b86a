"""The referee and front door: scenarios, evaluation, reports and the `mexmi` command."""
