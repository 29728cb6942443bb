"""Small random clusters whose Pods have mixed constraints, preferences and priorities."""

import random

HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu"
APPS = ("web", "db", "cache", "train")
IMAGES = ("registry.invalid/base:1", "registry.invalid/model:2", "registry.invalid/tool")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
PRIORITY_CLASSES = [
    {"metadata": {"name": "spare"}, "value": -10},
    {"metadata": {"name": "raised"}, "value": 100},
    {"metadata": {"name": "patient"}, "value": 500, "preemptionPolicy": "Never"},
    {"metadata": {"name": "urgent"}, "value": 1000},
]


class RandomCluster:
    """Objects without their kinds, as the API server takes them."""

    def __init__(self, seed, nodes=0):
        self._chance = chance = random.Random(seed)
        self.nodes = [self._node(f"n{number}") for number in range(nodes or chance.randint(3, 10))]
        self.running = [pod for node in self.nodes for pod in self._running_on(node)]
        self.services = [_service(app) for app in APPS if self._sometimes(0.25)]
        self.budgets = {app: chance.randint(0, 2) for app in APPS if self._sometimes(0.3)}
        self.profile = self._profile()
        # Each is a kind, a name, a number of Pods and their template, in the order of creation.
        kinds = [chance.choice(("Job", "ReplicaSet")) for _ in range(chance.randint(0, 4))]
        kinds += ["Pod"] * chance.randint(4, 14)
        self.pending = [
            (kind, f"w{n:02}", 1 if kind == "Pod" else chance.randint(2, 4), self._template())
            for n, kind in enumerate(kinds)
        ]

    def _sometimes(self, share):
        return self._chance.random() < share

    def _node(self, name):
        chance = self._chance
        size = {"cpu": f"{chance.randrange(4000, 16000, 100)}m", "pods": "110"}
        size["memory"] = f"{chance.randrange(8192, 49152, 256)}Mi"
        if self._sometimes(0.5):
            size[GPU] = str(chance.choice((2, 4, 8)))
        labels = {HOST: name, "disk": chance.choice(("ssd", "hdd"))}
        if self._sometimes(0.9):
            labels[ZONE] = chance.choice("abc")
        effects = [effect for effect in ("NoSchedule", "PreferNoSchedule") if self._sometimes(0.15)]
        images = [
            {"names": [image], "sizeBytes": (300 << 20) * n}
            for n, image in enumerate((*IMAGES[:2], f"{IMAGES[2]}:latest"), 1)
            if self._sometimes(0.3)
        ]
        return {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": [{"key": "reserved", "effect": effect} for effect in effects]},
            "status": {"capacity": size, "allocatable": size, "images": images},
        }

    def _running_on(self, node):
        """Pods that fit together. They have no owner, so nothing replaces a victim."""
        name, size = node["metadata"]["name"], node["status"]["allocatable"]
        pods = self._chance.randint(0, 4)
        for number in range(pods):
            template = self._template(share_of=size, pods=pods + self._chance.randint(0, 1))
            template["metadata"]["name"] = f"{name}-{number}"
            template["spec"] |= {"nodeName": name}
            yield template

    def _template(self, share_of=None, pods=1):
        chance, app = self._chance, self._chance.choice(APPS)
        cpu, memory, gpus = 6000, 12288, chance.choice((0, 0, 0, 1, 2, 4))
        if share_of:
            cpu, memory = int(share_of["cpu"][:-1]) // pods, int(share_of["memory"][:-2]) // pods
            gpus = min(gpus, int(share_of.get(GPU, 0)) // pods)
        asked = {"cpu": f"{chance.randint(cpu // 8, cpu)}m"}
        if self._sometimes(0.85):
            asked["memory"] = f"{chance.randint(memory // 8, memory)}Mi"
        resources = {"requests": asked, "limits": {GPU: str(gpus)} if gpus else {}}
        container = {"name": "main", "image": chance.choice(IMAGES), "resources": resources}
        if not share_of and self._sometimes(0.1):
            container["ports"] = [{"containerPort": 80, "hostPort": 80}]
        spec = {"containers": [container]}
        if self._sometimes(0.5):
            spec["priorityClassName"] = chance.choice(PRIORITY_CLASSES)["metadata"]["name"]
        return {"metadata": {"labels": {"app": app}}, "spec": spec | self._constraints(app)}

    def _constraints(self, app):
        chance, spec, affinity = self._chance, {}, {}
        if self._sometimes(0.3):
            spec["tolerations"] = [{"key": "reserved", "operator": "Exists"}]
        if self._sometimes(0.15):
            spec["nodeSelector"] = {"disk": chance.choice(("ssd", "hdd"))}
        if self._sometimes(0.2):
            zone = {"key": ZONE, "operator": "In", "values": [chance.choice("abc")]}
            preferred = {
                "weight": chance.randint(1, 100),
                "preference": {"matchExpressions": [zone]},
            }
            affinity["nodeAffinity"] = {_PREFERRED: [preferred]}
        for kind, hard in (("podAffinity", 0.07), ("podAntiAffinity", 0.1)):
            if self._sometimes(hard):
                affinity[kind] = {_REQUIRED: [self._selecting(chance.choice(APPS))]}
            elif self._sometimes(0.15):
                term = self._selecting(chance.choice(APPS))
                affinity[kind] = {
                    _PREFERRED: [{"weight": chance.randint(1, 100), "podAffinityTerm": term}]
                }
        if self._sometimes(0.25):
            when = chance.choice(("DoNotSchedule", "ScheduleAnyway"))
            rule = {"maxSkew": chance.randint(1, 2), "whenUnsatisfiable": when}
            spec["topologySpreadConstraints"] = [rule | self._selecting(app)]
        return spec | {"affinity": affinity}

    def _selecting(self, app):
        key = self._chance.choice((HOST, ZONE))
        return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}

    def _profile(self):
        """None for the default one."""
        if self._sometimes(0.75):
            return None
        resources = [
            {"name": name, "weight": self._chance.randint(1, 3)} for name in ("cpu", "memory", GPU)
        ]
        strategy = {"type": "MostAllocated", "resources": resources}
        return {
            "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}]
        }


def _service(app):
    return {"metadata": {"name": app}, "spec": {"selector": {"app": app}, "clusterIP": "None"}}
