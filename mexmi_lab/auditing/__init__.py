"""The referee's side of a membership audit: it draws the candidates and scores the attacks."""
