"""Long runs that look for lost samples and for growth. See bench/README.md."""
