"""Networks and learning. Nothing here knows of Kafka."""
