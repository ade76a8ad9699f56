"""Gets records to the input topics: from files, from polled endpoints, and from Prometheus."""
