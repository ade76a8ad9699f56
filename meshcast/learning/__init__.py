"""Pretraining, fine-tuning, backtests and evaluation."""
