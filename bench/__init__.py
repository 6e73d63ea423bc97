"""Benchmarks and accuracy checks. Run them from the checkout's root: python -m bench.<module>."""
