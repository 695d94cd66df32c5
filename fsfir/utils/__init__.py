"""Arrays, row blocks, threads, linear algebra and argument validation."""
