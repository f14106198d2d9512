"""`shrink` on several outcomes a unit."""
