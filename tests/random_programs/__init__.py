"""Random Python programs, run eagerly and compiled to see that nothing tells the two apart."""
