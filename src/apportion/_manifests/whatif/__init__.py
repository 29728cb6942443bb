"""What-ifs: the input with objects changed, or with nodes and clusters removed."""
