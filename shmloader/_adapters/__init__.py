"""One adapter for each library whose work is sped up. Each loads only once its library has."""
