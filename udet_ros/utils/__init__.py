"""Files, errors and validation: what every part needs and none is about."""
