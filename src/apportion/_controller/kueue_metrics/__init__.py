"""The `kueue_*` metrics, with Kueue's names, labels and buckets, so that its dashboards work."""
