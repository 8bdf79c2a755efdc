"""Where a loader's time goes, and what to change. It needs no framework and no engine."""
