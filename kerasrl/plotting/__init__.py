"""Runs' curves as charts and tables."""
