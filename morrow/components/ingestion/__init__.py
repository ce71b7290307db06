"""Loading bars and reference data from files and providers into the store, and from the store into a study."""
