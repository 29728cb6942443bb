# what: One job runs for an hour, and two that arrive in its first minute fit no node. They have waited almost an hour
#   when the run ends, and the longest wait and the p99 are at least that.
# source: docs/simulate.md: a wait is all the time that work spends not running.
# command: simulate {} --trace with/wait-counts-jobs-that-never-start.csv -o json
# check: doc["summary"]["wait"]["max"] >= 3570
# check: doc["summary"]["wait"]["p99"] >= 3540
apiVersion: v1
kind: Node
metadata: {name: elm}
status: {allocatable: {cpu: 8, pods: 110}}
