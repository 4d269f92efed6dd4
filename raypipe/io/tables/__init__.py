"""Delta, Iceberg and SQL tables. Their libraries are imported only when one is used."""
