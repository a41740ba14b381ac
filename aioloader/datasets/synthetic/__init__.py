"""The generators behind `al.synthetic`."""
