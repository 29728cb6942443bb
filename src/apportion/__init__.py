"""One engine for quota, cluster, node and LLM replica decisions."""
