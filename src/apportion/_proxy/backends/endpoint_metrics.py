"""A model server's load, read from its Prometheus metrics."""

import re
from collections import defaultdict

from msgspec import Struct
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

# Of each kind, the first name that a server reports counts.
_WAITING = ("vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred")
_RUNNING = ("vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing")
_KV_USAGE = (
    "vllm:kv_cache_usage_perc",
    "vllm:gpu_cache_usage_perc",
    "sglang:token_usage",
    "llamacpp:kv_cache_usage_ratio",
)
# These move with each step of the engine. SGLang's counters move only when a request ends.
_PROGRESS = ("vllm:prompt_tokens_total", "vllm:generation_tokens_total", "llamacpp:n_decode_total")
# Tokens prefilled, and the seconds that they took. vLLM's and SGLang's include cached tokens.
_PREFILLED = (
    "vllm:prompt_tokens_total",
    "sglang:prompt_tokens_total",
    "llamacpp:prompt_tokens_total",
)
_PREFILL_SECONDS = (
    "vllm:time_to_first_token_seconds_sum",
    "sglang:time_to_first_token_seconds_sum",
    "llamacpp:prompt_seconds_total",
)
_CACHE_TOKENS = "sglang:max_total_num_tokens"
_CACHE_CONFIG = "vllm:cache_config_info"
_ADAPTERS = "vllm:lora_requests_info"

# A page is mostly histograms. Picking out our few lines first spares parsing those, and keeps one
# broken line from spoiling the rest. Some versions write `_` for the `:` in a name.
_COUNTS = (*_WAITING, *_RUNNING, *_KV_USAGE, *_PROGRESS, *_PREFILLED, *_PREFILL_SECONDS)
_WANTED = (*_COUNTS, _CACHE_TOKENS, _CACHE_CONFIG, _ADAPTERS)
_WANTED_LINE = re.compile(
    rb"\n((?:%b)[{ \t].*)" % b"|".join(name.replace(":", "[:_]").encode() for name in _WANTED)
)
_MAX_LINES = 4096
_MAX_LINE_BYTES = 8192
_MAX_VALUE = 1e12

# SGLang's shards of one engine each repeat that engine's figures, and a total is listed beside its
# parts by priority. Of series that differ only in these, the largest counts.
_SAME_ENGINE = frozenset({"tp_rank", "pp_rank", "moe_ep_rank", "priority"})


class EndpointMetrics(Struct, frozen=True):
    """None stands for a figure that the server did not report."""

    waiting: float | None = None
    running: float | None = None
    kv_cache_usage: float | None = None
    cache_tokens: float | None = None
    active_models: tuple[str, ...] = ()
    waiting_models: tuple[str, ...] = ()
    max_active_models: int | None = None
    progress: float | None = None  # a counter that grows while the engine works
    engines: int = 1
    prefilled: float = 0.0  # these two since it started
    prefill_seconds: float = 0.0


def read_endpoint_metrics(page: bytes) -> EndpointMetrics:
    """Sums the engines' counts and averages their cache usage. Never fails."""
    series = _series(page)
    waiting, running = _per_engine(series, *_WAITING), _per_engine(series, *_RUNNING)
    usage = _per_engine(series, *_KV_USAGE)
    progress = [sample.value for name in _PROGRESS for sample in series[name]]
    configs = [sample.labels for sample in series[_CACHE_CONFIG]]
    sizes = [_count(c.get("block_size")) * _count(c.get("num_gpu_blocks")) for c in configs]
    # vLLM repeats the total of all its engines for each of them.
    cache_tokens = sum(_per_engine(series, _CACHE_TOKENS)) or max(sizes, default=0)
    # Every set of adapters ever seen stays on the page, valued by when it was last current.
    newest = max(series[_ADAPTERS], key=lambda sample: sample.value, default=None)
    adapters = newest.labels if newest else {}
    return EndpointMetrics(
        waiting=sum(waiting) if waiting else None,
        running=sum(running) if running else None,
        kv_cache_usage=min(1.0, sum(usage) / len(usage)) if usage else None,
        cache_tokens=min(cache_tokens, _MAX_VALUE) or None,
        active_models=_names(adapters.get("running_lora_adapters", "")),
        waiting_models=_names(adapters.get("waiting_lora_adapters", "")),
        max_active_models=_count(adapters.get("max_lora")) or None,
        progress=sum(progress) if progress else None,
        engines=max(len(running), 1),
        prefilled=sum(_per_engine(series, *_PREFILLED)),
        prefill_seconds=sum(_per_engine(series, *_PREFILL_SECONDS)),
    )


def _series(page: bytes) -> defaultdict[str, list[Sample]]:
    series = defaultdict[str, list[Sample]](list)
    for line in _WANTED_LINE.findall(b"\n" + page)[:_MAX_LINES]:
        sample = _sample(line) if len(line) <= _MAX_LINE_BYTES else None
        if sample is not None and 0 <= sample.value <= _MAX_VALUE:
            name = sample.name if ":" in sample.name else sample.name.replace("_", ":", 1)
            series[name].append(sample)
    return series


def _sample(line: bytes) -> Sample | None:
    try:
        return next(iter(text_string_to_metric_families(line.decode()))).samples[0]
    except (ValueError, IndexError, OverflowError, StopIteration):
        return None


def _per_engine(series: defaultdict[str, list[Sample]], *names: str) -> list[float]:
    samples = next((series[name] for name in names if series[name]), [])
    engines: dict[frozenset[tuple[str, str]], float] = {}
    for sample in samples:
        engine = frozenset(pair for pair in sample.labels.items() if pair[0] not in _SAME_ENGINE)
        engines[engine] = max(sample.value, engines.get(engine, 0))
    return list(engines.values())


def _count(label: str | None) -> int:
    return int(label) if label and len(label) < 10 and label.isdecimal() else 0


def _names(label: str) -> tuple[str, ...]:
    return tuple(sorted({name.strip() for name in label.split(",")} - {""}))
