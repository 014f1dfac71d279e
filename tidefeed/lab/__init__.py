"""The simulator, log converters, and drivers that play events through tidefeed."""
