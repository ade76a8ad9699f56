"""One reader for each collector's format. Readers only translate; `streams.ingest.decoder` validates."""
