"""Errors, the word grid, the schema of the settings and memory sizing: what every other package shares."""
