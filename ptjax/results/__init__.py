"""What fits share: their draws, their storage, and the style of their text and plots."""

from ptjax.results.storage import load

__all__ = ["load"]
