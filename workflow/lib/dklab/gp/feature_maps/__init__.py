"""Maps from inputs to the features of a base kernel."""
