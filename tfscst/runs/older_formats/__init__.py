"""Opens what earlier versions stored. No other code knows how their formats differ."""
