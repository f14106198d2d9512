"""Tables as people save them. Importing this loads neither pandas, Arrow nor JAX."""

from ptjax.tables.table import read_table

__all__ = ["read_table"]
