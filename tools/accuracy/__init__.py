"""Measures every built-in and its derivatives against independent references."""
