"""Choose the model server for an LLM request, by our default policy or an llm-d config."""

from apportion._route.picker import Pick, Picker
from apportion._route.values import Endpoint, NoEndpoint, Request

__all__ = ["Endpoint", "NoEndpoint", "Pick", "Picker", "Request"]
