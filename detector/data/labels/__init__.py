"""Merges and validates what the readers in `formats` collect, and assigns the splits."""
