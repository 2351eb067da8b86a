"""What a scenario file may say, and the built-in ones."""
