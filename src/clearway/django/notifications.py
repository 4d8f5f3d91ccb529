"""Waiting for goals that were scheduled with `listen=True`."""

from clearway.django.compat import wait

__all__ = ["wait"]
