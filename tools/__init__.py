"""Programs for maintainers: they fit coefficients, measure accuracy and write the reference."""
