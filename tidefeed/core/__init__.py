"""Events, records, settings, topics and the client."""
