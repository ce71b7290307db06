"""Parsers for the file formats, column names, units and price adjustments of vendor exports."""
