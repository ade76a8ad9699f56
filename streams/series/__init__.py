"""From samples to windows and history. Knows nothing of Faust, Kafka, torch or the wall clock."""
