"""Membership attacks on labelled candidates. Nothing here knows which of them are members."""
