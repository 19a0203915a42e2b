"""Planning runs, doing each once, tuning, and mirroring the results."""
