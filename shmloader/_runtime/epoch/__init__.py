"""One pass over the data: drawing indices, scheduling tasks and delivering batches."""
