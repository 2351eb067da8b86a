"""From a scenario to the `victim`, `pool` and `truth` folders."""
