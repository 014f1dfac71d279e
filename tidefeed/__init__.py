"""A self-hosted recommender that learns from a Kafka stream."""
