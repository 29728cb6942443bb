"""Taking nodes and clusters down, and making room on them."""
