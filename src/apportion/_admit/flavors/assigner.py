"""What one workload could get from its queue as things stand: flavors, a count and victims."""

from collections.abc import Collection

from apportion._admit.cache.cluster_queue import Queue
from apportion._admit.cache.quota import Slot, Usage
from apportion._admit.cache.workload import Entry, Holding, Starts
from apportion._admit.flavors.nomination import (
    CANNOT_FIT,
    FITS,
    NO_VICTIMS,
    PREEMPTS,
    RECLAIMS,
    Bid,
)
from apportion._admit.preemption import Classic, Fair, Search, Victims
from apportion._admit.requests import Counts, Need, Option
from apportion._admit.topology.assignment import Layout, Misfit, place
from apportion._admit.topology.flavor import Floor
from apportion._model.quantities import PODS
from apportion._model.queues import AdmitSettings

# A flavor's merit, its worst verdict and the height that goes with it, its greatest height, and
# what it lacks. Height is how far up the cohorts quota has to come from.
Rating = tuple[int, int, int, int, tuple[Slot, ...]]
_TALLEST = 1 << 32  # above any height
_BEST_MERIT = _TALLEST << 4


class Bidder:
    """It changes nothing. Set the attributes below `order` to narrow what it may use."""

    __slots__ = (
        "_searched",
        "avoids_feuds",
        "banned",
        "entry",
        "excluded",
        "floor",
        "order",
        "preempts",
        "queue",
        "settings",
        "spared",
        "starts",
    )

    def __init__(self, entry: Entry, queue: Queue, settings: AdmitSettings, floor: Floor) -> None:
        self.entry = entry
        self.queue = queue
        self.settings = settings
        self.floor = floor
        self.spared = False  # a feud has kept a candidate out
        self._searched: dict[tuple[Slot, int], Victims] = {}
        self.order = entry.ask.order(queue.menu)
        self.starts: Starts | None = None
        self.banned: Collection[Option] = ()
        self.excluded: Collection[Holding] = ()
        self.preempts = queue.preempts
        self.avoids_feuds = True

    def keep_to(self, choice: tuple[Option, ...]) -> None:
        self.banned = {each for need in self.order.needs for each in need.options} - set(choice)

    def bid(self) -> Bid:
        """The full count if it fits or finds victims, or else the largest count that does."""
        ask = self.entry.ask
        bid = self.bid_for(ask.counts)
        if ask.least != ask.counts and not bid.succeeds:
            low, high = 0, cuts(ask.counts, ask.least) + 1
            while low < high:
                middle = (low + high) // 2
                smaller = self.bid_for(reduced(ask.counts, ask.least, middle))
                if smaller.succeeds:
                    bid, high = smaller, middle
                else:
                    low = middle + 1
        return bid

    def bid_for(self, counts: Counts) -> Bid:
        bid = self.assign(counts)
        if bid.verdict == PREEMPTS and self.preempts:
            # Kueue leaves the `pods` quota out of this search, though not out of its last check.
            usage = {slot: n for slot, n in bid.grant.usage.items() if slot[1] != PODS}
            if tuple(usage) == bid.short and len(usage) == 1 and not bid.order.placed:
                bid.victims = self._victims_for(bid.short[0], usage[bid.short[0]])
            else:
                bid.victims = self._run(self.search_for(bid, usage, bid.short))
            if bid.victims and bid.order.placed:
                self.lay_out(bid)
        return bid

    def assign(self, counts: Counts) -> Bid:
        """Choose a flavor for each need, counting what earlier pod sets took."""
        order = self.order
        bid = Bid(self.entry, self.queue, order, counts)
        stops: list[int] = []
        taken: Usage | None = None
        for at, need in enumerate(order.needs):
            if need.pod_set:
                taken = order.grant(counts, bid.choice).usage
            found = self._scan(
                need, counts[need.pod_set], taken, self.starts[at] if self.starts else 0
            )
            if found is None:
                earlier = sum(each.pod_set < need.pod_set for each in order.needs) if at else 0
                bid.verdict, bid.stuck, bid.choice = CANNOT_FIT, need, bid.choice[:earlier]
                stops[earlier:] = [0] * (len(order.needs) - earlier)
                break
            option, (_, verdict, _, height, lacking), stop = found
            bid.choice += (option,)
            stops.append(stop)
            if height > bid.height:
                bid.height = height
            if lacking:
                bid.short = tuple({*bid.short, *lacking}) if bid.short else lacking
                bid.stuck = bid.stuck or need
                if verdict != FITS:
                    bid.verdict = PREEMPTS
        if any(stops):
            bid.starts = tuple(stops)
        if order.placed and bid.verdict != CANNOT_FIT:
            self._find_place(bid)
        return bid

    def outlook(self, slot: Slot, amount: int) -> tuple[int, int]:
        """What preempting for this one resource would come to: a verdict and a height."""
        account = self.queue.member.accounts[slot]
        height = account.lender(amount).member.height
        victims = self._victims_for(slot, amount) if self.preempts else None
        if not victims:
            return NO_VICTIMS, height
        if height:
            freed = [
                (v.queue.member.accounts[slot], v.usage[slot]) for v in victims if slot in v.usage
            ]
            for theirs, held in freed:
                theirs.add(-held)
            height = account.lender(amount).member.height
            for theirs, held in freed:
                theirs.add(held)
        return PREEMPTS if any(v.queue is self.queue for v in victims) else RECLAIMS, height

    def search_for(self, bid: Bid, usage: Usage, short: Collection[Slot]) -> Search:
        search = self._search(usage, short)
        if bid.order.placed:
            search.has_place = lambda: isinstance(self.place(bid), Layout)
        return search

    def place(self, bid: Bid, *, bare: bool = False) -> Layout | Misfit:
        return place(self.floor, bid.order, bid.counts, bid.choice, bare=bare)

    def lay_out(self, bid: Bid) -> None:
        """Give a preemptor the place that its victims will leave."""
        claims = [claim for victim in bid.victims for claim in victim.claims]
        self.floor.count(claims, -1)
        layout = self.place(bid)
        self.floor.count(claims, 1)
        bid.layout = layout if isinstance(layout, Layout) else None

    def _scan(
        self, need: Need, count: int, taken: Usage | None, start: int
    ) -> tuple[Option, Rating, int] | None:
        """The first flavor that the queue's policy accepts, or the best; and where to go on."""
        policy = self.queue.spec.fungibility
        by_height = policy.preference == "PreemptionOverBorrowing"
        sole = len(need.flavors) == 1 and not by_height
        best: tuple[Option, Rating, int] | None = None
        for option in need.options:
            if option.index < start or option in self.banned:
                continue
            rating = self._rate(option, count, taken, by_height, sole)
            if rating is None:
                continue
            merit, verdict, height, _, _ = rating
            if (
                verdict == FITS
                or (verdict > NO_VICTIMS and policy.when_can_preempt == "MayStopSearch")
            ) and (not height or policy.when_can_borrow == "MayStopSearch"):
                return option, rating, option.resume_at
            if best is None or merit > best[1][0]:
                best = option, rating, 0
        return best

    def _rate(
        self, option: Option, count: int, taken: Usage | None, by_height: bool, sole: bool
    ) -> Rating | None:
        """None if the flavor cannot fit. If it is the `sole` choice, only its heights matter."""
        accounts = self.queue.member.accounts
        worst = _BEST_MERIT, FITS, 0
        tallest = 0
        lacking: tuple[Slot, ...] = ()
        for slot, each in option.charges:
            amount = each * count + taken.get(slot, 0) if taken else each * count
            account = accounts[slot]
            verdict, height = FITS, 0
            if account.used + amount > account.quota:
                height = account.lender(amount).member.height
            if amount > account.available() and amount:
                if amount > account.quota and not self.may_preempt_for(slot, amount):
                    return None
                lacking += (slot,)
                verdict = NO_VICTIMS
                if self.preempts and (height or not sole):
                    verdict, height = self.outlook(slot, amount)
            if by_height and verdict != NO_VICTIMS:
                merit = (_TALLEST - height) * (FITS + 1) + verdict
            else:
                merit = verdict * _TALLEST - height
            if merit < worst[0]:
                worst = merit, verdict, height
            if height > tallest:
                tallest = height
        return worst[0], worst[1], worst[2], tallest, lacking

    def may_preempt_for(self, slot: Slot, amount: int) -> bool:
        """Whether it may preempt for an amount that is more than its queue's own quota."""
        account, policy = self.queue.member.accounts[slot], self.queue.spec.preemption
        return amount <= account.most and (
            policy.while_borrowing != "Never"
            or (self.settings.fair_sharing and policy.reclaim != "Never")
            or account.lender(amount).parent is not None
        )

    def _find_place(self, bid: Bid) -> None:
        if bid.verdict == FITS:
            layout = self.place(bid)
            if isinstance(layout, Layout):
                bid.layout = layout
                return
            bid.misfit = layout
        layout = self.place(bid, bare=True)
        if isinstance(layout, Misfit):
            bid.verdict, bid.misfit = CANNOT_FIT, layout
            return
        # Any work on these flavors may stand in its way, whatever quota is short.
        bid.verdict, bid.layout = PREEMPTS, layout
        options = [each for at in layout.domains for each in bid.order.chosen_for(at, bid.choice)]
        bid.short = tuple({*bid.short, *(slot for each in options for slot, _ in each.charges)})

    def _victims_for(self, slot: Slot, amount: int) -> Victims:
        victims = self._searched.get((slot, amount))
        if victims is None:
            victims = self._run(self._search({slot: amount}, (slot,)))
            self._searched[slot, amount] = victims
        return victims

    def _search(self, usage: Usage, short: Collection[Slot]) -> Search:
        search: Search
        if self.settings.fair_sharing:
            search = Fair(self.entry, self.queue, usage, short, self.floor)
            search.strategies = self.settings.share_strategies or AdmitSettings().share_strategies
        else:
            search = Classic(self.entry, self.queue, usage, short, self.floor)
        search.excluded, search.avoids_feuds = self.excluded, self.avoids_feuds
        return search

    def _run(self, search: Search) -> Victims:
        victims = search.victims()
        self.spared |= search.spared
        return victims


def cuts(counts: Counts, least: Counts) -> int:
    """How many pods partial admission may leave out."""
    return sum(counts) - sum(least)


def reduced(counts: Counts, least: Counts, cut: int) -> Counts:
    """The counts with about `cut` pods left out, from each pod set in proportion."""
    most = cuts(counts, least)
    return tuple(full - (full - low) * cut // most for full, low in zip(counts, least, strict=True))
