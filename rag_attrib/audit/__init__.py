"""Audits: the guard over whole logs, on one machine or on a Ray cluster."""
