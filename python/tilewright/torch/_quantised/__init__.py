"""Modules with quantised weights, and the ways to get them."""
