"""Long runs that look for lost samples and for growth. See docs/reliability.md."""
