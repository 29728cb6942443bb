"""Flow control: requests wait in the router, by priority and tenant, until there is room."""
