"""No false alarm on Kueue's and Karmada's own examples."""

import apportion
from apportion._files import read_documents
from harness.machine import shared

# Fragments that Kueue's manual shows to explain a field. The flavor that it names is not its own.
FRAGMENTS = {"minimal-cq.yaml": ["refused-by-webhook"]}


def alarms(objects):
    return [each["rule"] for each in apportion.audit(objects).rows() if each["severity"] != "note"]


def test_each_file_is_sound_by_itself():
    files = [
        path
        for peer in ("kueue", "karmada")
        for path in shared(f"data/manifests/{peer}").rglob("*.yaml")
    ]
    assert len(files) > 80
    assert {path.name: found for path in files if (found := alarms(path))} == FRAGMENTS


def test_each_setup_is_sound_with_the_jobs_that_name_its_queues():
    paths = shared("data/manifests/kueue").rglob("*.yaml")
    files = {path: [each.value for each in read_documents(path)] for path in paths}
    pairs = 0
    for setup, objects in files.items():
        queues = {place(o, o["metadata"]["name"]) for o in objects if o["kind"] == "LocalQueue"}
        for path, (first, *others) in files.items():
            label = first.get("metadata", {}).get("labels", {}).get("kueue.x-k8s.io/queue-name")
            is_near = path.parent == setup.parent or setup.name == "single-clusterqueue-setup.yaml"
            if label and is_near and not others and place(first, label) in queues:
                assert alarms([*objects, first]) == [], (setup, path)
                pairs += 1
    assert pairs > 20


def place(obj, queue):
    return obj["metadata"].get("namespace", "default"), queue


def test_karmadas_samples_are_sound():
    for folder in shared("data/manifests/karmada").iterdir():
        assert alarms(folder) == [], folder
