"""Sending writes to the API server: their order, their pace and their retries."""
