"""Sources: services that a bridge reaches, and how they and plain catalogs get into the registry."""
