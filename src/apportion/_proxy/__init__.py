"""`apportion route`: an HTTP/1.1 proxy that sends each LLM request where the picker says.

A request goes from `client` through `dispatch` to an `exchange`, which asks the `roster` for a
`backend` and relays the reply from an `upstream` connection. That path is made of protocol
callbacks, with no task or timer per request, because those would cost more than all the rest.
`discovery`, `monitor`, `models` and `admin` work beside it, and `server` starts and stops them all.
"""
