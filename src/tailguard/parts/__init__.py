"""Pieces that agents are put together from."""
