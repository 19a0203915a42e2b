"""Feature bags: finding, reading, auditing and batching them."""
