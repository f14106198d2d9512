"""How a column was recorded: float noise, rounding at one or several units, and atoms."""
