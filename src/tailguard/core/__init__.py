"""Protocols and small value types."""
