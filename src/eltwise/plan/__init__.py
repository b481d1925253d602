"""From shapes and strides to loop nests. Knows nothing of any device or array library."""
