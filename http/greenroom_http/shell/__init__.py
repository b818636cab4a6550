"""Serves the web shell."""

from ..routing import Router

ROUTERS: list[Router] = []
