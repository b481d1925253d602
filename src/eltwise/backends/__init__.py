"""From a loop nest and its graph to a running kernel."""
