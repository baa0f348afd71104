from . import settings
from .balance import temperature

__all__ = ["settings", "temperature"]
