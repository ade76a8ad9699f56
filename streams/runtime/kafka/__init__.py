"""Connecting to Kafka, its topics, and local brokers."""
