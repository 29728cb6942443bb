"""The parameters of llm-d's plugins that do I/O, which is the caller's to do."""

from typing import Literal

from msgspec import Struct, field

from apportion._route.plugins.interface import Natural, NonNegative, Plugin, Port, seconds


class _Parameters(Struct, frozen=True, rename="camel"):
    pass


class VllmRender(_Parameters, frozen=True):
    url: str = "http://localhost:8000"
    timeout: str = "5s"
    mm_timeout: str = "30s"


class _Resolution(_Parameters, frozen=True):
    width: Natural = 0
    height: Natural = 0


class _Factor(_Parameters, frozen=True):
    factor: Natural = 0


class _ImageTokens(_Parameters, frozen=True):
    static_token: Natural = 0


class _Image(_Parameters, frozen=True):
    mode: Literal["", "static", "dynamic"] = ""
    default_resolution: _Resolution | None = None
    static: _ImageTokens | None = None
    dynamic: _Factor | None = None


class _FrameTokens(_Parameters, frozen=True):
    num_tokens_per_frame: Natural = 0


class _TokensPerFrame(_Parameters, frozen=True):
    mode: Literal["", "static", "dynamic"] = ""
    static: _FrameTokens | None = None
    dynamic: _Factor | None = None


class _Sampled(_Parameters, frozen=True):
    sample_fps: NonNegative = field(default=0, name="sampleFPS")
    temporal_patch_size: Natural = 0


class _Strided(_Parameters, frozen=True):
    default_source_fps: NonNegative = field(default=0, name="defaultSourceFPS")
    frame_stride: Natural = 0


class _Frames(_Parameters, frozen=True):
    mode: Literal["", "sampled", "strided"] = ""
    min_frames: Natural = 0
    max_frames: Natural = 0
    sampled: _Sampled | None = None
    strided: _Strided | None = None


class _Video(_Parameters, frozen=True):
    default_resolution: _Resolution | None = None
    default_duration: NonNegative = 0
    tokens_per_frame: _TokensPerFrame | None = None
    frames: _Frames | None = None
    max_video_tokens: Natural = 0


class _Estimate(_Parameters, frozen=True):
    image: _Image | None = None
    video: _Video | None = None


class TokenProducer(Plugin):
    model_name: str = ""
    vllm: VllmRender | None = None
    estimate: _Estimate | None = None

    @property
    def render(self) -> VllmRender | None:
        """The server that gives token ids, or None if they are to be estimated."""
        return self.vllm or (VllmRender() if self.model_name and not self.estimate else None)

    def check(self) -> None:
        if self.vllm:
            seconds(self.vllm.timeout, "vllm.timeout")
            seconds(self.vllm.mm_timeout, "vllm.mmTimeout")

    def note(self) -> str:
        if self.render:
            return "no tokenizer is called, so a token is 4 bytes of the prompt"
        return "the tokens of images and video are not estimated" if self.estimate else ""


class DataSource(Plugin):
    """What `dataLayer.sources` may name."""


class _HttpSource(DataSource):
    scheme: Literal["http", "https"] = "http"
    path: str = "/metrics"
    insecure_skip_verify: bool = True
    interval: str = ""

    def check(self) -> None:
        if self.interval:
            seconds(self.interval, "interval")


class ModelsSource(_HttpSource):
    path: str = "/v1/models"
    ca_cert_path: str = ""
    client_cert_path: str = ""
    client_key_path: str = ""


class MetricsSource(ModelsSource):
    path: str = "/metrics"
    port: Port | None = None

    def note(self) -> str:
        if self.scheme == "http" and self.path == "/metrics" and self.port is None:
            return ""
        return "metrics are read from /metrics at each endpoint's own address"


class DcgmSource(_HttpSource):
    port: Port = 9400
    use_node_address: bool = False

    def note(self) -> str:
        return "no DCGM exporter is scraped, so GPUUtilization counts as missing"


class NotificationSource(DataSource):
    group: str = ""
    version: str = ""
    kind: str = ""


class _CustomMetric(_Parameters, frozen=True):
    attribute_key: str = ""
    metric_spec: str = ""


class _Engine(_Parameters, frozen=True):
    name: str = ""
    queued_requests_spec: str = ""
    running_requests_spec: str = ""
    kv_usage_spec: str = ""
    lora_spec: str = ""
    cache_info_spec: str = ""
    cache_block_size_label_name: str = ""
    cache_num_blocks_label_name: str = ""
    cache_block_size_spec: str = ""
    cache_num_blocks_spec: str = ""
    custom_metrics: tuple[_CustomMetric, ...] = ()


class MetricsExtractor(Plugin):
    engine_label_key: str = ""
    default_engine: str = ""
    engine_configs: tuple[_Engine, ...] = ()

    def note(self) -> str:
        unused = "engineConfigs is not used: only the engines' usual metrics are read"
        return unused if self.engine_configs else ""


class FileDiscovery(Plugin):
    path: str
    watch_file: bool = False

    def note(self) -> str:
        return "its file is not read: the endpoints are those that the caller gives"


class Parser(Plugin):
    """What `requestHandler.parsers` may name."""


class PassthroughParser(Parser):
    pass
