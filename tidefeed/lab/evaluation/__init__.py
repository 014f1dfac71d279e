"""Judging models on a log: test-then-train, ranking metrics, off-policy estimates and a user model."""
