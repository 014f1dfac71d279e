"""Intake, scorer and trainer: thin Kafka loops."""
