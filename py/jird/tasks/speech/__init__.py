"""Transcribing and speaking."""
