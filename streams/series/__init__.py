"""Records in, windows and rounds out. Knows nothing of Faust, Kafka, torch or the wall clock."""
