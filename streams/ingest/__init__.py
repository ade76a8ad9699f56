"""Readers for files and for collectors' output."""
