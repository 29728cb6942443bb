"""Why a workload is pending, and the quota figures behind that."""
