"""The loaders of other libraries, built as their users build them. The tests use them too."""
