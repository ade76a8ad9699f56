"""The pipeline: from records to series and rounds, and the worker and client around them."""
