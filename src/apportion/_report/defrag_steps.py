"""The moves of `defrag` as a shell script of `kubectl` commands."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from shlex import join, quote

from apportion._files.schema import Raw
from apportion._manifests.patches import merge_patch
from apportion._upkeep.defrag.answer import PodMove
from apportion._upkeep.defrag.policy_edits import CLAIMS, PolicyEdit

_MOVE = """\
# Evict a Pod, and wait until its replacements run: move NAMESPACE POD FROM TO COUNT [OPTION]
move() {
  ns=$1 pod=$2 from=$3 to=$4 count=$5; shift 5
  before=$(kubectl "$@" -n "$ns" get pods --field-selector "spec.nodeName=$to" -o "$uids")
  printf '{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"%s"}}' "$pod" |
    kubectl "$@" create --raw "/api/v1/namespaces/$ns/pods/$pod/eviction" -f - >/dev/null
  kubectl "$@" -n "$ns" wait pods --for=delete --timeout=30m \\
    --field-selector "metadata.name=$pod,spec.nodeName=$from" >/dev/null
  for _ in $(seq 1800); do
    started=$(kubectl "$@" -n "$ns" get pods -o "$uids" \\
      --field-selector "spec.nodeName=$to,status.phase=Running" | grep -cvxF "$before" || true)
    if [ "$started" -ge "$count" ]; then echo "$ns/$pod moved to $to"; return; fi
    sleep 1
  done
  echo "the replacement of $ns/$pod did not start on $to" >&2
  return 1
}
uids='jsonpath={range .items[*]}{.metadata.uid}{"\\n"}{end}'"""
_WRITTEN_BY_SERVER = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"),
    *("labels", "annotations", "finalizers", "ownerReferences"),
)


def node_steps(
    moves: Sequence[PodMove], freed: Iterable[tuple[str, str]], context: str
) -> list[str]:
    """While a Pod moves, every other node that would take it is cordoned.

    However the script ends, it lifts the cordons. Those of the freed nodes stay if it succeeds.
    """
    if not moves:
        return []
    kept: dict[str, list[str]] = {}
    for cluster, node in freed:
        kept.setdefault(cluster, []).append(node)
    lines = ["set -eu", *_MOVE.splitlines()]
    for cluster, own in groupby(sorted(moves, key=lambda m: m.cluster), lambda m: m.cluster):
        lines += _cluster_steps(list(own), kept.pop(cluster, []), cluster or context)
    return lines + [
        join([*_kubectl(name or context), "cordon", *nodes]) for name, nodes in kept.items()
    ]


def _kubectl(context: str) -> list[str]:
    return ["kubectl", f"--context={context}"] if context else ["kubectl"]


def _cluster_steps(moves: Sequence[PodMove], freed: Sequence[str], context: str) -> Iterator[str]:
    kubectl = _kubectl(context)
    every = sorted({*freed, *(node for move in moves for node in move.cordons)})
    yield f"trap {quote(join([*kubectl, 'uncordon', *every]))} EXIT"
    yield "trap 'exit 1' HUP INT TERM"
    cordoned: set[str] = set()
    for move in moves:
        if more := sorted({*freed, *move.cordons} - cordoned):
            yield join([*kubectl, "cordon", *more])
        if move.target in cordoned:
            yield join([*kubectl, "uncordon", move.target])
        cordoned = (cordoned | {*more}) - {move.target}
        first = move.pods[0]
        for budget in move.budgets:
            waiting = [
                "wait",
                f"pdb/{budget}",
                "--for=condition=DisruptionAllowed",
                "--timeout=30m",
            ]
            yield join([*kubectl, "-n", first.obj.namespace, *waiting])
        named = [first.obj.namespace, first.obj.name, first.pod.node, move.target]
        yield join(["move", *named, str(len(move.pods)), *kubectl[1:]])
    yield "trap - EXIT"
    if others := sorted(cordoned.difference(freed)):
        yield join([*kubectl, "uncordon", *others])


def policy_steps(edits: Iterable[PolicyEdit], context: str) -> list[str]:
    """A copy is made from the policy as the cluster has it, since a snapshot lacks some fields."""
    lines, kubectl = [], _kubectl(context)
    for edit in edits:
        policy, job = edit.policy, edit.job
        named = [f"{policy.kind.lower()}/{policy.name}", *_namespace(policy.namespace)]
        patch = ["--type=merge", "-p", json.dumps(_patch(edit), sort_keys=True)]
        if not edit.is_copy:
            lines.append(join([*kubectl, "patch", *named, *patch]))
            continue
        copying = (
            [*kubectl, "get", *named, "-o", "json"],
            ["kubectl", "patch", "--local", "-f", "-", "-o", "json", *patch],
            [*kubectl, "apply", "-f", "-"],
        )
        lines.append(" | ".join(map(join, copying)))
        subject = [f"{job.kind.lower()}.{job.group}/{job.name}", *_namespace(job.namespace)]
        lines.append(join([*kubectl, "annotate", *subject, *(f"{each}-" for each in CLAIMS)]))
    return ["set -eu", *lines] if lines else []


def _namespace(name: str) -> list[str]:
    return ["-n", name] if name else []


def _patch(edit: PolicyEdit) -> Raw:
    patch = {"spec": merge_patch(edit.policy.raw["spec"], edit.edited.raw["spec"])}
    if not edit.is_copy:
        return patch
    metadata = dict.fromkeys(_WRITTEN_BY_SERVER) | edit.edited.raw["metadata"]
    return patch | {"kind": edit.edited.kind, "metadata": metadata}
