"""Locations, retries and tables: files as such, local or in a bucket."""
