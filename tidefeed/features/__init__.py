"""Profiles, the catalogue, snapshots and the join. No torch, no Kafka."""
