"""The engines' KV events, from ZeroMQ into the exact prefix index. Imported only when used."""
