"""Small random clusters with DRA devices, and Pods that claim them in many ways."""

import random

API = "resource.k8s.io/v1"
GPU, NIC, LINK = "gpu.example.com", "nic.example.com", "link.example.com"
EXTENDED = "example.com/gpu"
_ATTRIBUTES, _CAPACITY = f"device.attributes['{GPU}']", f"device.capacity['{GPU}']"
_SELECTORS = (
    f"{_ATTRIBUTES}.model == 'a100'",
    f"{_ATTRIBUTES}.model in ['h100', 'l4'] && {_ATTRIBUTES}.index < 3",
    f"{_ATTRIBUTES}.model.upperAscii().matches('^[AH]100$')",
    f"{_CAPACITY}.memory.compareTo(quantity('40Gi')) >= 0",
    f"{_CAPACITY}.memory.isLessThan(quantity('50G'))",
    f"{_ATTRIBUTES}.driverVersion.isGreaterThan(semver('1.2.0'))",
    f"has({_ATTRIBUTES}.ecc) && {_ATTRIBUTES}.ecc",
    f"cel.bind(gpu, {_ATTRIBUTES}, gpu.index % 2 == 0 || gpu.model == 'l4')",
    f"{_ATTRIBUTES}.?ecc.orValue(true)",
    "!('index' in device.attributes['other.example.com'])",
)


def resource(kind, name, spec, namespace=None):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": API, "kind": kind, "metadata": metadata, "spec": spec}


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def _gpus_of_type(kind):
    return selectors(f"device.driver == '{GPU}' && {_ATTRIBUTES}.type == '{kind}'")


CLASSES = [
    resource(
        "DeviceClass", "gpu", {"selectors": _gpus_of_type("gpu"), "extendedResourceName": EXTENDED}
    ),
    resource("DeviceClass", "mig", {"selectors": _gpus_of_type("mig")}),
    resource("DeviceClass", "nic", {"selectors": selectors(f"device.driver == '{NIC}'")}),
    resource("DeviceClass", "link", {"selectors": selectors(f"device.driver == '{LINK}'")}),
]


class RandomDevices:
    """`objects` need `CLASSES`, and the namespace a label that allows admin access.

    A node has one pool of each driver, since kube-scheduler 1.34 tries pools in a random order.
    """

    def __init__(self, seed, namespace="default", *, consumable=True):
        self._chance = chance = random.Random(seed)
        self._namespace, self._consumable = namespace, consumable
        sizes = chance.sample(range(4, 40), chance.randint(2, 6))
        self.nodes = [self._node(f"node-{n}", cpu) for n, cpu in enumerate(sizes)]
        slices = [each for node in self.nodes for each in self._slices_of(node)]
        slices += [self._links(zone) for zone in "ab" if self._sometimes(0.6)]
        self.templates = [f"t{n}" for n in range(chance.randint(2, 5))]
        self.claims = [f"c{n}" for n in range(chance.randint(1, 3))]
        self.objects = [
            *slices,
            *(
                resource("ResourceClaimTemplate", name, {"spec": self._claim()}, namespace)
                for name in self.templates
            ),
            *(resource("ResourceClaim", name, self._claim(), namespace) for name in self.claims),
        ]
        self.earlier = [self._pod(f"a{n:02}") for n in range(chance.randint(0, 5))]
        self.later = [self._pod(f"b{n:02}") for n in range(chance.randint(6, 14))]

    def _sometimes(self, share):
        return self._chance.random() < share

    def _node(self, name, cpu):
        size = {"cpu": str(cpu), "memory": f"{cpu * 3 + 1}Gi", "pods": "110"}
        if self._sometimes(0.15):
            size[EXTENDED] = "2"
        metadata = {"name": name, "labels": {"zone": self._chance.choice("ab")}}
        status = {"capacity": size, "allocatable": size}
        return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}

    def _slices_of(self, node):
        name, chance = node["metadata"]["name"], self._chance
        if EXTENDED not in node["status"]["allocatable"] and self._sometimes(0.9):
            model, is_split = chance.choice(("a100", "h100", "l4")), self._sometimes(0.35)
            count = chance.randint(1, 2 if is_split else 8)
            gpus = [each for n in range(count) for each in self._gpu(n, model, is_split)]
            spec = {"nodeName": name, "devices": gpus}
            if is_split:
                counters = {"slices": {"value": "4"}}
                spec["sharedCounters"] = [
                    {"name": f"gpu-{n}", "counters": counters} for n in range(count)
                ]
            yield self._slice(GPU, name, spec)
        if self._sometimes(0.6):
            nics = [self._nic(n) for n in range(chance.randint(1, 3))]
            yield self._slice(NIC, name, {"nodeName": name, "devices": nics})

    def _slice(self, driver, pool, spec):
        spec |= {"driver": driver, "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1}}
        return resource("ResourceSlice", f"{pool}-{driver}", spec)

    def _gpu(self, index, model, is_split):
        """A GPU, and its partitions if it has any."""
        attributes = {
            "model": {"string": model},
            "index": {"int": index},
            "parent": {"string": f"gpu-{index}"},
            "driverVersion": {"version": self._chance.choice(("1.2.0-rc.1", "1.2.0", "1.10.0"))},
            "example.com/numa": {"int": index // 2 % 2},
        }
        if self._sometimes(0.5):
            attributes["ecc"] = {"bool": self._sometimes(0.7)}
        memory = {"a100": 40, "h100": 80, "l4": 24}[model]
        for n, quarters in enumerate((4, 2, 2, 1, 1) if is_split else (4,)):
            device = {
                "name": f"gpu-{index}-{n}",
                "attributes": attributes | {"type": {"string": "mig" if n else "gpu"}},
                "capacity": {"memory": {"value": f"{memory * quarters // 4}Gi"}},
            }
            if is_split:
                counters = {"slices": {"value": str(quarters)}}
                device["consumesCounters"] = [{"counterSet": f"gpu-{index}", "counters": counters}]
            if self._sometimes(0.08):
                device["taints"] = [{"key": "unhealthy", "effect": "NoSchedule"}]
            yield device

    def _nic(self, index):
        bandwidth = {"value": "10G"}
        device = {"name": f"nic-{index}", "attributes": {"example.com/numa": {"int": index % 2}}}
        if self._consumable and self._sometimes(0.6):
            device["allowMultipleAllocations"] = True
            policies = (
                {"default": "2G", "validRange": {"min": "1G", "max": "6G", "step": "1G"}},
                {"default": "5G", "validValues": ["2G", "5G"]},
            )
            if self._sometimes(0.7):
                bandwidth["requestPolicy"] = self._chance.choice(policies)
        return device | {"capacity": {"bandwidth": bandwidth}}

    def _links(self, zone):
        """Devices that every node of a zone can use."""
        term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
        links = [{"name": f"link-{n}"} for n in range(self._chance.randint(1, 4))]
        spec = {"nodeSelector": {"nodeSelectorTerms": [term]}, "devices": links}
        return self._slice(LINK, f"zone-{zone}", spec)

    def _claim(self):
        chance, requests = self._chance, []
        for number in range(chance.choice((1, 1, 1, 2, 2, 3))):
            if self._sometimes(0.2):
                choices = [{"name": f"s{n}"} | self._request() for n in range(chance.randint(2, 3))]
                requests.append({"name": f"r{number}", "firstAvailable": choices})
            else:
                admin = {"adminAccess": True} if self._sometimes(0.05) else {}
                requests.append({"name": f"r{number}", "exactly": self._request() | admin})
        devices = {"requests": requests}
        if self._sometimes(0.35):
            kind = chance.choice(
                ("matchAttribute",) * 3 + ("distinctAttribute",) * self._consumable
            )
            rule = {kind: chance.choice(("example.com/numa", f"{GPU}/parent"))}
            if self._sometimes(0.4):
                rule["requests"] = [each["name"] for each in requests[:2]]
            devices["constraints"] = [rule]
        return {"devices": devices}

    def _request(self):
        chance = self._chance
        name = chance.choice(("gpu", "gpu", "gpu", "mig", "nic", "link"))
        request = {"deviceClassName": name}
        if self._sometimes(0.1):
            request["allocationMode"] = "All"
        elif self._sometimes(0.35):
            request["count"] = chance.choice((2, 2, 3))
        if name in ("gpu", "mig") and self._sometimes(0.5):
            request["selectors"] = selectors(chance.choice(_SELECTORS))
        if name == "nic" and self._consumable and self._sometimes(0.6):
            request["capacity"] = {
                "requests": {"bandwidth": chance.choice(("500M", "2500M", "7G"))}
            }
        if self._sometimes(0.2):
            request["tolerations"] = [{"key": "unhealthy", "operator": "Exists"}]
        return request

    def _pod(self, name):
        chance = self._chance
        resources = {"requests": {"cpu": f"{chance.randint(500, 2500)}m", "memory": "1Gi"}}
        sources = [
            *({"resourceClaimTemplateName": each} for each in self.templates * 2),
            *({"resourceClaimName": each} for each in self.claims),
        ]
        claims = chance.sample(sources, chance.choice((0, 1, 1, 1, 1, 2)))
        if self._sometimes(0.1 if claims else 0.8):
            resources["limits"] = {EXTENDED: str(chance.randint(1, 2))}
            resources["requests"] |= resources["limits"] if self._sometimes(0.5) else {}
        spec = {
            "containers": [{"name": "main", "image": "main", "resources": resources}],
            "resourceClaims": [each | {"name": f"claim-{n}"} for n, each in enumerate(claims)],
        }
        metadata = {"name": name, "namespace": self._namespace}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
