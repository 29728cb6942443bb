"""Short ways to make configs and pickers."""

from apportion.route import Endpoint, Picker


def plugin(kind, weight=None, /, **parameters):
    return kind, weight, parameters


def config(*plugins):
    """One profile that refers to each plugin, given by `plugin()` or just by its type."""
    plugins = [plugin(each) if isinstance(each, str) else each for each in plugins]
    references = [{"pluginRef": kind, "weight": weight} for kind, weight, _ in plugins]
    return {
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [{"type": kind, "parameters": given} for kind, _, given in plugins],
        "schedulingProfiles": [{"name": "default", "plugins": references}],
    }


ONE_AT_A_TIME = plugin("concurrency-detector", maxConcurrency=1)


def gated(*plugins, detector=ONE_AT_A_TIME, **flow):
    """A config with flow control, whose plugins are listed but are in no profile."""
    flow["saturationDetector"] = {"pluginRef": detector[0]}
    sections = {"featureGates": ["flowControl"], "flowControl": flow, "schedulingProfiles": [{}]}
    return config(detector, *plugins) | sections


def picker_of(endpoints, policy=None, seed=0, **custom):
    """Endpoints may be given by name alone, so "abc" makes three."""
    picker = Picker.from_config(policy, seed, **custom)
    picker.update([Endpoint(each) if isinstance(each, str) else each for each in endpoints])
    return picker


def serve(picker, request):
    """A whole request, from pick to finish."""
    pick = picker.pick(request)
    picker.first_token(pick)
    picker.finish(pick)
    return pick
