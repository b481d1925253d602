"""Describes and allocates each library's arrays, and hands them to kernels."""
