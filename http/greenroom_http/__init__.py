"""The HTTP, SSE and WebSocket surfaces. No SQL and no business rules."""
