"""`apportion route`: an HTTP/1.1 proxy that sends each LLM request where the picker says.

A request goes from `client` through `dispatch` to an `exchange`, which asks the `director` for a
backend and relays its reply. That path is made of protocol callbacks, with no task or timer per
request, because those would cost more than all the rest. `backends` finds and scrapes the model
servers, `http` parses and frames messages, and `server` starts and stops it all. Behind a gateway,
`ext_proc` takes the place of `client` and `exchange`; `routed` is what the two ways share.
"""
