"""Prepares a knowledge graph, names and ready-made vectors for DKN."""
