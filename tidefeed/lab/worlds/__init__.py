"""Simulated people, who speak only the public event contract and share no code with the models."""
