"""llm-d's profile handlers, which say what profiles run for a request, and their deciders."""

from collections.abc import Iterable, Mapping
from random import Random

from msgspec import Struct

from apportion._files.schema import FieldError, likely
from apportion._route.plugins.interface import (
    EndpointCandidates,
    Natural,
    Picked,
    Plugin,
    Port,
    PrefixReader,
    check_header,
)
from apportion._route.profile import PickRecord, ProfileRun, SchedulerProfile
from apportion._route.values import BYTES_PER_TOKEN, RANK_HEADER, NoEndpoint, address_of, header

Profiles = Mapping[str, SchedulerProfile]


class Decider(Plugin):
    """Says whether a stage runs on an endpoint of its own. This one always agrees."""

    def agrees(self, candidates: EndpointCandidates, decode: ProfileRun | None) -> bool:
        return True


class MultimodalDecider(Decider):
    def agrees(self, candidates: EndpointCandidates, decode: ProfileRun | None) -> bool:
        return candidates.request.media


class PrefixDecider(PrefixReader, Decider):
    """Agrees when the decode endpoint would have much to prefill."""

    non_cached_tokens: Natural = 0
    prompt_tokens: Natural = 0

    def note(self) -> str:
        return "" if self.non_cached_tokens else "nonCachedTokens is 0, so it never disaggregates"

    def agrees(self, candidates: EndpointCandidates, decode: ProfileRun | None) -> bool:
        tokens = candidates.prompt_size // BYTES_PER_TOKEN
        if not (decode and self.non_cached_tokens) or tokens < self.prompt_tokens:
            return False
        cached = self.match(candidates).cached_on_any_tier(decode.picked[0].slot) // BYTES_PER_TOKEN
        return tokens - cached >= self.non_cached_tokens


class ProfileHandler(Plugin):
    """Runs the only profile."""

    def check_profiles(self, profiles: Profiles) -> None:
        if len(profiles) > 1:
            problem = "several profiles need a disagg-profile-handler or a header-profile-handler"
            raise FieldError("schedulingProfiles", problem)

    def run(
        self, profiles: Profiles, candidates: EndpointCandidates, rng: Random | None
    ) -> PickRecord:
        (profile,) = profiles.values()
        return PickRecord(profile.run(candidates, rng))


def _send_to_port(picked: Picked, port: int) -> None:
    picked.request_headers[RANK_HEADER] = address_of(picked.target.endpoint)
    picked.port = port


class DataParallelHandler(ProfileHandler):
    primary_port: Port = 8000

    def picked(self, candidates: EndpointCandidates, picked: Picked, rng: Random) -> None:
        _send_to_port(picked, self.primary_port)


class HeaderHandler(ProfileHandler):
    header_name: str = ""
    default_profile: str = ""

    def check(self) -> None:
        check_header(self.header_name.strip(), "headerName")

    def check_profiles(self, profiles: Profiles) -> None:
        pass

    def run(
        self, profiles: Profiles, candidates: EndpointCandidates, rng: Random | None
    ) -> PickRecord:
        if len(profiles) == 1:
            return super().run(profiles, candidates, rng)
        wanted = self.header_name.strip().lower() or "epp-profile"
        name = header(candidates.request, wanted).strip() or self.default_profile.strip()
        if (profile := profiles.get(name or "decode")) is None:
            raise NoEndpoint(f"the header {wanted} must name one of {', '.join(profiles)}")
        return PickRecord(profile.run(candidates, rng))


class _ProfileNames(Struct, frozen=True):
    decode: str = ""
    prefill: str = ""
    encode: str = ""


class _DeciderNames(Struct, frozen=True):
    prefill: str = ""
    encode: str = ""


class DisaggHandler(ProfileHandler):
    """Runs the decode profile, and those of the other stages where their deciders agree."""

    stage_order: str = ""
    profiles: _ProfileNames = _ProfileNames()
    deciders: _DeciderNames = _DeciderNames()
    # The older spellings.
    decode_profile: str = ""
    prefill_profile: str = ""
    encode_profile: str = ""
    decider_plugin_name: str = ""
    prefill_decider_plugin_name: str = ""
    encode_decider_plugin_name: str = ""

    def check(self) -> None:
        """Also brings the parameters into their current spelling."""
        order = self.stage_order.lower().replace("-", "").replace("_", "").removesuffix("first")
        if order not in ("", "decode", "prefill"):
            raise FieldError("stageOrder", "expected one of decode-first, prefill-first")
        self.stage_order = order
        self.profiles = _ProfileNames(
            self.profiles.decode or self.decode_profile or "decode",
            self.profiles.prefill or self.prefill_profile or "prefill",
            self.profiles.encode or self.encode_profile or "encode",
        )
        self.deciders = _DeciderNames(
            self.deciders.prefill or self.prefill_decider_plugin_name or self.decider_plugin_name,
            self.deciders.encode or self.encode_decider_plugin_name,
        )
        if order == "prefill" and self.deciders.prefill:
            raise FieldError("deciders.prefill", "cannot be used with prefill-first")

    def references(self) -> Iterable[tuple[str, str, type[Plugin]]]:
        names = {"deciders.prefill": self.deciders.prefill, "deciders.encode": self.deciders.encode}
        return [(field, name, Decider) for field, name in names.items() if name]

    def check_profiles(self, profiles: Profiles) -> None:
        if (name := self.profiles.decode) not in profiles:
            problem = f"no profile is named {name}{likely(name, profiles)}"
            raise FieldError("schedulingProfiles", problem)

    def run(
        self, profiles: Profiles, candidates: EndpointCandidates, rng: Random | None
    ) -> PickRecord:
        def stage(name: str, decider: str, decode: ProfileRun | None) -> ProfileRun | None:
            is_wanted = decider and candidates.plugin(decider, Decider).agrees(candidates, decode)
            return profiles[name].run(candidates, rng) if is_wanted and name in profiles else None

        names, deciders = self.profiles, self.deciders
        if self.stage_order == "prefill":
            first = profiles.get(names.prefill)
            prefill = first.run(candidates, rng) if first else None
            encode = stage(names.encode, deciders.encode, None)
            candidates.peer = prefill.picked[0] if prefill and prefill.picked else None
            return PickRecord(profiles[names.decode].run(candidates, rng), prefill, encode)
        decode = profiles[names.decode].run(candidates, rng)
        if not decode.picked:
            return PickRecord(decode)
        encode = stage(names.encode, deciders.encode, decode)
        candidates.peer = decode.picked[0]
        return PickRecord(decode, stage(names.prefill, deciders.prefill, decode), encode)


class PdHandler(DisaggHandler):
    """What llm-d had before `DisaggHandler`."""

    decider_plugin_name: str = "prefix-based-pd-decider"
    primary_port: Port = 0
    prefix_plugin_type: str = ""
    prefix_plugin_name: str = ""
    prefix_match_info_producer_name: str = ""

    def picked(self, candidates: EndpointCandidates, picked: Picked, rng: Random) -> None:
        if self.primary_port:
            _send_to_port(picked, self.primary_port)


class DisaggHeaders(Plugin):
    """Obsolete in llm-d: a pick always carries its stages' headers."""

    prefill_profile: str = ""
    encode_profile: str = ""
