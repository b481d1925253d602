"""What a call means: from the caller's arguments to loops, and from those to a cached program."""
