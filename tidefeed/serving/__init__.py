"""Policies, retrieval, exploration and the model store. No torch, no Kafka."""
